"""Our caches with their real tensors, on the device asked for. It needs `cachelaw[torch]`."""
