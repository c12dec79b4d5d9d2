"""Discovery, splits and the cache, and a source for each kind of data."""
