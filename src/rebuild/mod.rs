//! The commands that trace a bundle to its source, and look after the machine.
