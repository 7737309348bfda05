//! Each kind of file that is read as a sheet.

mod alignment;
mod csv;
pub mod delimited;
pub mod folder;
pub mod json;
mod merges;
mod ods;
pub mod parquet;
mod unwinding;
pub mod workbook;
mod xlsx;
