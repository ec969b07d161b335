//! A file as Python gives one: bytes, a path, or a binary file object.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Cursor, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use hushloop::Error;
use hushloop_protocol::{EvaluationKeysReader, Fault, Kind, Output, Reader, RequestReader};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::caller::Caller;
use crate::errors::{misuse, raised};

/// The most that one call of a file object moves.
const PIECE_BYTES: usize = 1 << 20;

pub enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
    Object(Arc<Py<PyAny>>),
}

impl Source {
    pub fn new(given: &Bound<PyAny>) -> PyResult<Self> {
        match given.extract().map(Self::Bytes) {
            Ok(bytes) => Ok(bytes),
            Err(_) if is_text(given)? => Err(misuse(given.py(), "open the file in binary mode, with \"rb\"")),
            Err(_) if given.hasattr("read")? => Ok(Self::Object(given.clone().unbind().into())),
            Err(_) => given
                .extract()
                .map(Self::Path)
                .map_err(|_| misuse(given.py(), "give a file as bytes, a path or a binary file object")),
        }
    }

    pub fn optional(given: Option<&Bound<PyAny>>) -> PyResult<Option<Self>> {
        given.map(Self::new).transpose()
    }

    pub fn open(self, caller: &Caller) -> Result<Box<dyn Read + '_>, Error> {
        Ok(match self {
            Self::Bytes(bytes) => Box::new(Cursor::new(bytes)),
            Self::Path(path) => {
                Box::new(File::open(&path).map_err(|error| Fault::Read(error).of(path.display()))?)
            }
            Self::Object(object) => {
                Box::new(BufReader::with_capacity(PIECE_BYTES, FileObject { object, caller }))
            }
        })
    }
}

pub enum Sink {
    /// The call returns the bytes.
    Bytes,
    Path(PathBuf),
    Object(Arc<Py<PyAny>>),
}

impl Sink {
    pub fn new(given: Option<&Bound<PyAny>>) -> PyResult<Self> {
        match given {
            None => Ok(Self::Bytes),
            Some(given) if is_text(given)? => {
                Err(misuse(given.py(), "open the file in binary mode, with \"wb\""))
            }
            Some(given) if given.hasattr("write")? => Ok(Self::Object(given.clone().unbind().into())),
            Some(given) => given.extract().map(Self::Path).map_err(|_| {
                misuse(
                    given.py(),
                    "give an output as a path or a binary file object, or leave it out to get bytes",
                )
            }),
        }
    }

    /// Has `write` fill it with a file of this `kind`. A path is checked first, and appears whole or not at all.
    pub fn fill(
        self,
        kind: Kind,
        caller: &Caller,
        write: impl FnOnce(&mut dyn Write) -> Result<(), Error>,
    ) -> Result<Option<Vec<u8>>, Error> {
        match self {
            Self::Bytes => {
                let mut bytes = Vec::new();
                return write(&mut bytes).map(|()| Some(bytes));
            }
            Self::Path(path) => {
                let mut output = Output::create(&path, kind)?;
                write(&mut output)?;
                output.commit()?;
            }
            Self::Object(object) => {
                let mut file = BufWriter::with_capacity(PIECE_BYTES, FileObject { object, caller });
                // A file that is closed or read-only must fail before the long work.
                let failed = |error| Fault::Write(error).of("the file object");
                file.get_mut().write(&[]).map_err(failed)?;
                write(&mut file)?;
                file.flush().map_err(failed)?;
            }
        }
        Ok(None)
    }
}

fn is_text(file: &Bound<PyAny>) -> PyResult<bool> {
    file.is_instance(&file.py().import("io")?.getattr("TextIOBase")?)
}

/// An exception of the object reaches the caller as it is.
struct FileObject<'a> {
    object: Arc<Py<PyAny>>,
    caller: &'a Caller,
}

impl Read for FileObject<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (object, most) = (self.object.clone(), into.len().min(PIECE_BYTES));
        let piece = self.caller.ask(move |py, _| {
            let piece = object.call_method1(py, "read", (most,))?.extract::<PyBackedBytes>(py).ok();
            piece
                .filter(|piece| piece.len() <= most)
                .ok_or_else(|| misuse(py, "open the file in binary mode, with \"rb\""))
        });
        let piece = piece.ok_or(io::ErrorKind::BrokenPipe)?;
        into[..piece.len()].copy_from_slice(&piece);
        Ok(piece.len())
    }
}

impl Write for FileObject<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (object, piece) = (self.object.clone(), bytes[..bytes.len().min(PIECE_BYTES)].to_vec());
        let written = self.caller.ask(move |py, _| {
            let count = object
                .call_method1(py, "write", (PyBytes::new(py, &piece),))?
                .extract::<Option<usize>>(py)?;
            Ok(count.map_or(piece.len(), |count| count.min(piece.len())))
        });
        Ok(written.ok_or(io::ErrorKind::BrokenPipe)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Raises unless `start` opens a file of evaluation keys.
#[pyfunction]
pub fn require_keys(py: Python, start: &[u8]) -> PyResult<()> {
    Reader::new(start, "eval_keys")
        .and_then(EvaluationKeysReader::new)
        .map(drop)
        .map_err(|error| raised(py, error))
}

/// Raises unless `start` opens a request. The message calls it `name`.
#[pyfunction]
pub fn require_request(py: Python, start: &[u8], name: &str) -> PyResult<()> {
    Reader::new(start, name).and_then(RequestReader::new).map(drop).map_err(|error| raised(py, error))
}
