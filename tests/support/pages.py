"""Reads a page without a browser."""

from html.parser import HTMLParser


class Page(HTMLParser):
    """`labelled` has each link's address by its aria-label or text; `fields` each input's value."""

    def __init__(self, response, status=200):
        super().__init__()
        assert response.status_code == status, (response.url, response.text[-600:])
        self.tags, self.links, self.labelled, self.fields = set(), [], {}, {}
        self._texts, self._link = [], None
        self.feed(response.text)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        attrs = dict(attrs)
        if tag == "a" and "href" in attrs:
            self.links.append(attrs["href"])
            self._link = (attrs, len(self._texts))
        if tag == "input":
            self.fields.setdefault(attrs["name"], attrs.get("value"))

    def handle_endtag(self, tag):
        if tag == "a" and self._link:
            attrs, start = self._link
            label = attrs.get("aria-label") or " ".join("".join(self._texts[start:]).split())
            self.labelled.setdefault(label, attrs["href"])
            self._link = None

    def handle_data(self, data):
        self._texts.append(data)
