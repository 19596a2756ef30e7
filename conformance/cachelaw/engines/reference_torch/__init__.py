"""Our caches with their real tensors, on CUDA if there is a GPU. It needs `cachelaw[torch]`."""
