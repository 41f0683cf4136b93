"""A web page for a live session, a file or a recording."""
