//! `d3pack` and `d3run`, as users run them. These are one test binary, so that a test that waits leaves the cores to others.

mod adapter;
mod convert;
mod device;
mod manual;
mod publish;
mod report;
mod reproduce;
mod server;
mod tune;
mod verify;
