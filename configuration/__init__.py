"""Reading the configuration and its templates, and building what they describe."""
