use crate::Result;

/// Where long work reports. At most one bar is live at a time.
pub trait Progress: Sync {
    /// Starts a bar of `total_bytes`, or a spinner when that is zero, replacing any live one.
    fn begin(&self, _label: &str, _total_bytes: u64) {}
    /// The same for a bar that counts things, such as rows.
    fn begin_counting(&self, _label: &str, _total: u64) {}
    /// Moves the live bar on. Any thread may call it.
    fn advance(&self, _bytes: u64) {}
    /// Removes the live bar.
    fn end(&self) {}
    /// Long work asks this now and then, and stops with the error if there is one.
    fn keep_going(&self) -> Result<()> {
        Ok(())
    }
    /// Leaves a lasting line, such as `Fetched`, `5 files in 41s`.
    fn status(&self, _verb: &str, _detail: &str) {}
    /// Something that the user should know, which does not stop the work.
    fn caution(&self, _message: &str) {}
}

/// Reports nothing.
#[derive(Clone, Copy, Debug)]
pub struct Silent;

impl Progress for Silent {}
