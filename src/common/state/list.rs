//! A list that is kept in a JSON file, and is changed under a lock.

use std::io;
use std::marker::PhantomData;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::files::{about, check_version, open_private, read_start, write_private};
use crate::common::text::without_bom;

/// A JSON file that holds a list.
#[derive(Debug, Clone)]
pub struct List<T>(PathBuf, PhantomData<T>);

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u64,
    items: T,
}

impl<T: Serialize + DeserializeOwned> List<T> {
    const VERSION: u64 = 1;

    pub fn at(path: PathBuf) -> Self {
        Self(path, PhantomData)
    }

    /// Empty if the file is not there.
    pub fn read(&self) -> io::Result<Vec<T>> {
        let read = || match read_start(&self.0, u64::MAX) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            bytes => {
                let stored: Stored<serde_json::Value> =
                    serde_json::from_str(without_bom(str::from_utf8(&bytes?).map_err(io::Error::other)?))?;
                check_version(stored.version, Self::VERSION)?;
                Ok(serde_json::from_value(stored.items)?)
            }
        };
        read().map_err(about(&self.0))
    }

    /// Changes the list as it is on disk now, so that two programs keep each other's changes.
    pub fn update(&self, change: impl FnOnce(&mut Vec<T>)) -> io::Result<()> {
        let guard = open_private(&self.0.with_extension("lock"))?;
        guard.lock()?;
        let mut items = self.read()?;
        change(&mut items);
        write_private(&self.0, &serde_json::to_vec_pretty(&Stored { version: Self::VERSION, items })?)
    }
}
