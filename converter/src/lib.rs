//! Plans a conversion, streams the weights and builds the graphs.
