//! A d3 checkpoint's configs, tokenizer and tensors.
