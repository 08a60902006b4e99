"""The rules themselves. Every module here is loaded, and each rule carries its page."""
