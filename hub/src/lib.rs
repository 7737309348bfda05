//! A Hugging Face Hub client that shares the standard cache.
