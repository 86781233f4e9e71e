"""Lists and reads files, in local folders and in object stores."""
