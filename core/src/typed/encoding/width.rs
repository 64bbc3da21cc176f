//! The length of an encoding, as a type.
//!
//! A row layout has its widths as const parameters, and stable Rust cannot compute those from a
//! generic type's constants. It can compute types, so these count by going from one to the next.

use crate::{
    block::{Fixed, Variable},
    bytes::{column, column_mut},
    typed::layout::RowLayout,
};

/// A length in bytes, or [`Any`].
pub trait Width: 'static {
    /// The length, if it is fixed.
    const BYTES: Option<usize>;
    /// Room for an encoding of a fixed length.
    const ZEROS: Self::Array;

    /// `[u8; BYTES]`.
    type Array: AsRef<[u8]> + AsMut<[u8]> + 'static;
    /// One more.
    type Next: Width;
    /// One less, or 0.
    type Previous: Width;
    /// The sum of this and `W`.
    type Plus<W: Width>: Width;
    /// The greater of this and `W`.
    type Max<W: Width>: Width;
    /// The row layout for keys of this width and values of `V`.
    type Layout<V: Width>: RowLayout;
    /// The row layout for keys of `KEY` bytes and values of this width.
    type LayoutAfter<const KEY: usize>: RowLayout;

    /// The first `count` encodings of a fixed length in `bytes`.
    fn column(bytes: &[u8], count: usize) -> &[Self::Array];
    /// As [`column`](Self::column), to write.
    fn column_mut(bytes: &mut [u8], count: usize) -> &mut [Self::Array];
}

/// Exactly `N` bytes, up to 64.
#[derive(Debug)]
pub struct Bytes<const N: usize>;

/// A length that varies, or is over 64 bytes.
#[derive(Debug)]
pub struct Any;

/// The items of a width whose encodings lie in arrays of `$n` bytes.
macro_rules! arrays {
    ($n:literal) => {
        const ZEROS: [u8; $n] = [0; $n];

        type Array = [u8; $n];

        #[inline(always)]
        fn column(bytes: &[u8], count: usize) -> &[[u8; $n]] {
            column(bytes, count)
        }

        #[inline(always)]
        fn column_mut(bytes: &mut [u8], count: usize) -> &mut [[u8; $n]] {
            column_mut(bytes, count)
        }
    };
}

impl Width for Any {
    const BYTES: Option<usize> = None;
    arrays!(0);

    type Next = Self;
    type Previous = Self;
    type Plus<W: Width> = Self;
    type Max<W: Width> = Self;
    type Layout<V: Width> = Variable;
    type LayoutAfter<const KEY: usize> = Variable;
}

macro_rules! width {
    ($n:literal, $next:ty, $previous:ty, $plus:ty, $max:ty, $layout:ty) => {
        impl Width for Bytes<$n> {
            const BYTES: Option<usize> = Some($n);
            arrays!($n);

            type Next = $next;
            type Previous = $previous;
            type Plus<W: Width> = $plus;
            type Max<W: Width> = $max;
            type Layout<V: Width> = $layout;
            type LayoutAfter<const KEY: usize> = Fixed<KEY, $n>;
        }
    };
    ($n:literal, $next:ty, $layout:ty) => {
        width!(
            $n,
            $next,
            Bytes<{ $n - 1 }>,
            <Self::Previous as Width>::Plus<W::Next>,
            <<Self::Previous as Width>::Max<W::Previous> as Width>::Next,
            $layout
        );
    };
    (fixed keys: $($key:literal)*; longer: $($longer:literal)*) => {
        $(width!($key, Bytes<{ $key + 1 }>, V::LayoutAfter<$key>);)*
        $(width!($longer, Bytes<{ $longer + 1 }>, Variable);)*
    };
}

width!(0, Bytes<1>, Self, W, W, Variable);
width! {
    fixed keys: 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32;
    longer: 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63
}
width!(64, Any, Variable);
