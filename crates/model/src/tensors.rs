//! The tensors of safetensors files, checked once and widened to single precision on request.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use half::{bf16, f16};
use hushloop_base::terminal_excerpt;
use rayon::prelude::*;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};

use crate::source::File;
use crate::{Matrix, ModelError};

/// Tensors' names and shapes.
pub(crate) type Shapes = Vec<(String, Vec<usize>)>;

struct Entry {
    file: usize,
    /// Where the file's header ends. Files are not always padded, so the data may be unaligned.
    data_start: usize,
    info: TensorInfo,
}

/// All tensors of a checkpoint. Reading one that has not passed [`Tensors::check_shapes`] may panic.
pub(crate) struct Tensors {
    files: Vec<File>,
    entries: BTreeMap<String, Entry>,
}

impl Tensors {
    /// Reads the files' headers, and files each tensor under its name without `prefix`.
    pub fn new(files: Vec<File>, prefix: &str) -> Result<Self, ModelError> {
        let mut entries = BTreeMap::new();
        for (index, file) in files.iter().enumerate() {
            // This also proves that the tensors tile the rest of the file.
            let (header, metadata) = SafeTensors::read_metadata(file.bytes())
                .map_err(|error| ModelError::damaged(file.name(), error))?;
            for (name, info) in metadata.tensors() {
                let entry = Entry { file: index, data_start: size_of::<u64>() + header, info: info.clone() };
                if entries.insert(name.strip_prefix(prefix).unwrap_or(&name).to_owned(), entry).is_some() {
                    return Err(ModelError::damaged(file.name(), format!("tensor `{name}` is stored twice")));
                }
            }
        }
        Ok(Self { files, entries })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// The stored tensors that `shapes` does not list, in order.
    pub fn names_outside<'a>(&'a self, shapes: &'a Shapes) -> impl Iterator<Item = &'a String> {
        let listed: HashSet<_> = shapes.iter().map(|(name, _)| name).collect();
        self.entries.keys().filter(move |name| !listed.contains(name))
    }

    /// Checks the presence, shape and type of each tensor.
    pub fn check_shapes(&self, shapes: &Shapes) -> Result<(), ModelError> {
        for (name, expected) in shapes {
            let info = &self.entries.get(name).ok_or_else(|| ModelError::MissingTensor(name.clone()))?.info;
            if !matches!(info.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16) {
                return Err(ModelError::TensorType {
                    name: name.clone(),
                    found: format!("{:?}", info.dtype),
                });
            }
            if info.shape != *expected {
                let found = terminal_excerpt(&format!("{:?}", info.shape));
                return Err(ModelError::Shape { name: name.clone(), found, expected: expected.clone() });
            }
        }
        Ok(())
    }

    /// A hash of the tensors, which must all be finite.
    pub fn hash(&self, shapes: &Shapes) -> Result<blake3::Hash, ModelError> {
        let hashes: Vec<_> = shapes.par_iter().map(|(name, _)| self.hash_if_finite(name)).collect();
        let mut hasher = blake3::Hasher::new();
        for ((name, _), hash) in shapes.iter().zip(hashes) {
            hasher.update(hash.ok_or_else(|| ModelError::NotFinite(name.clone()))?.as_bytes());
        }
        Ok(hasher.finalize())
    }

    /// Hashes the widened values, so the result does not depend on the type that they are stored in.
    fn hash_if_finite(&self, name: &str) -> Option<blake3::Hash> {
        const PIECE: usize = 1 << 14;
        let count = self.entries[name].info.shape.iter().product::<usize>();
        let (mut hasher, mut values, mut bytes) = (blake3::Hasher::new(), Vec::new(), Vec::new());
        for start in (0..count).step_by(PIECE) {
            values.clear();
            self.widen(name, start..count.min(start + PIECE), &mut values);
            if !values.iter().fold(true, |finite, value| finite & value.is_finite()) {
                return None;
            }
            bytes.clear();
            bytes.extend(values.iter().map(|value| value.to_le_bytes()));
            hasher.update(bytes.as_flattened());
        }
        Some(hasher.finalize())
    }

    /// Appends the elements in `range` to `values`.
    fn widen(&self, name: &str, range: Range<usize>, values: &mut Vec<f32>) {
        let Entry { file, data_start, info } = &self.entries[name];
        let size = info.dtype.bitsize() / 8;
        let tensor = &self.files[*file].bytes()[*data_start..][info.data_offsets.0..info.data_offsets.1];
        let bytes = &tensor[range.start * size..range.end * size];
        match info.dtype {
            Dtype::F32 => values.extend(bytes.as_chunks().0.iter().map(|&b| f32::from_le_bytes(b))),
            Dtype::F16 => values.extend(bytes.as_chunks().0.iter().map(|&b| f16::from_le_bytes(b).to_f32())),
            Dtype::BF16 => {
                values.extend(bytes.as_chunks().0.iter().map(|&b| bf16::from_le_bytes(b).to_f32()))
            }
            other => unreachable!("tensor {name} of type {other:?} was not checked"),
        }
    }

    pub fn vector(&self, name: &str) -> Vec<f32> {
        let mut values = Vec::new();
        self.widen(name, 0..self.entries[name].info.shape[0], &mut values);
        values
    }

    pub fn row(&self, name: &str, row: usize) -> Vec<f32> {
        let length = self.entries[name].info.shape[1];
        let mut values = Vec::new();
        self.widen(name, row * length..(row + 1) * length, &mut values);
        values
    }

    pub fn transposed(&self, name: &str) -> Matrix {
        // Rows are taken a few at a time, so that each write fills a cache line.
        const BAND: usize = 16;
        let shape = &self.entries[name].info.shape;
        let (mut matrix, mut band) = (Matrix::zeros(shape[1], shape[0]), Vec::new());
        for first in (0..shape[0]).step_by(BAND) {
            band.clear();
            self.widen(name, first * shape[1]..shape[0].min(first + BAND) * shape[1], &mut band);
            for column in 0..shape[1] {
                let values = band[column..].iter().step_by(shape[1]);
                matrix.row_mut(column)[first..].iter_mut().zip(values).for_each(|(to, from)| *to = *from);
            }
        }
        matrix
    }

    pub fn columns(&self, name: &str, columns: Range<usize>) -> Matrix {
        let shape = &self.entries[name].info.shape;
        let mut data = Vec::with_capacity(shape[0] * columns.len());
        for start in (0..shape[0]).map(|row| row * shape[1]) {
            self.widen(name, start + columns.start..start + columns.end, &mut data);
        }
        Matrix { rows: shape[0], columns: columns.len(), data }
    }
}
