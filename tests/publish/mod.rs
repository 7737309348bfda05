//! `pack`, `unpack`, `sign`, `publish`, `pull` and `verify`, through the binaries and against a mock Hub.

mod archives;
mod commits;
mod copies;
mod faults;
mod index;
mod interruptions;
mod outputs;
mod privacy;
mod pull;
mod release;
mod signatures;
mod subsets;
mod uploads;
mod variants;
mod web;
mod world;
