"""One entry point for each verb: a typed request goes in, and a report comes out."""
