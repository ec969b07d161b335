//! The product of two single-precision matrices.

use gemm_common::Parallelism;

/// A matrix inside a slice.
#[derive(Clone, Copy)]
pub struct View<'a> {
    data: &'a [f32],
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'a> View<'a> {
    /// A matrix, not empty, whose row `r` starts at `data[r * row_stride]`.
    pub fn new(data: &'a [f32], rows: usize, columns: usize, row_stride: usize) -> Self {
        assert!(rows > 0 && columns > 0 && (rows - 1) * row_stride + columns <= data.len());
        Self { data, rows, columns, row_stride, column_stride: 1 }
    }

    /// The same entries with rows and columns exchanged.
    pub fn transposed(self) -> Self {
        let Self { data, rows, columns, row_stride, column_stride } = self;
        Self { data, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }
}

/// Replaces `product` by `left · right`, row-major, on this thread.
#[allow(unsafe_code)]
pub fn multiply(left: View, right: View, product: &mut Vec<f32>) {
    assert_eq!(left.columns, right.rows);
    product.resize(left.rows * right.columns, 0.0);
    // The kernel wants a column-major result, so it is asked for rightᵀ · leftᵀ.
    // SAFETY: `View::new` proved that both operands lie within their slices. `product` has exactly one
    // element for each entry of the result, and is borrowed uniquely, so it overlaps neither.
    unsafe {
        gemm_f32::gemm::f32::get_gemm_fn()(
            right.columns,
            left.rows,
            left.columns,
            product.as_mut_ptr(),
            right.columns as isize,
            1,
            false,
            right.data.as_ptr(),
            right.row_stride as isize,
            right.column_stride as isize,
            left.data.as_ptr(),
            left.row_stride as isize,
            left.column_stride as isize,
            0.0,
            1.0,
            false,
            false,
            false,
            Parallelism::None,
        );
    }
}
