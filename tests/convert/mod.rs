//! `d3pack convert` and `d3pack list`, through the binaries.

mod answers;
mod apple;
mod assumptions;
mod bad_input;
mod calibration;
mod compact;
mod family;
mod forms;
mod hub;
mod interruption;
mod parts;
mod pictures;
mod reproducible;
mod resaved;
mod shared_state;
mod support;
mod whole_files;
