//! A loopback Hugging Face Hub for tests.
