//! The JSON files other than cases that an output folder holds.

use std::path::Path;
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::case::pretty;
use crate::error::{Error, Result};

/// The newest version of these formats, and the one that is written.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    #[serde(flatten)]
    contents: T,
}

/// The contents of a file, if there is one.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => serde_json::from_slice(&bytes.map_err(Error::io(path))?)
            .map_err(|error| Error::Input(format!("{}: {error}", path.display()))),
    }
}

/// An object that is stored with the version of its format.
pub trait Versioned: Serialize + DeserializeOwned {
    fn to_json(&self) -> String {
        pretty(&Envelope { version: VERSION, contents: self })
    }

    fn read(path: &Path) -> Result<Option<Self>> {
        if let Some(Envelope { version, contents: () }) =
            read_json(path)?.filter(|file: &Envelope<()>| file.version > VERSION)
        {
            let reason = format!("this quantfuzz reads format {VERSION}, not {version}; it needs a newer quantfuzz");
            return Err(Error::Input(format!("{}: {reason}", path.display())));
        }
        Ok(read_json(path)?.map(|file: Envelope<Self>| file.contents))
    }
}
