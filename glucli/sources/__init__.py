"""Which bytes a name means: files, folders, shards, the Hub, a git revision."""
