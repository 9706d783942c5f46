"""The command that prints the configuration's schema, which has the keys of the core and of every part."""
