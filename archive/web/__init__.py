"""The archive in a browser: pages, a JSON API, and reports made from the same templates."""
