"""Start ranks on this host and supervise them."""
