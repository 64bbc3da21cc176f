//! Slices of primitives, which are stored at a fixed width and lent where they lie.

use core::fmt;

use super::{
    value::{Output, TypeTag, Value},
    varint,
};

/// What a [`Slice`] can hold: `bool`, `char`, `f32`, `f64`, integers of 8 to 64 bits, and `()`.
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait Primitive: Fixed {}

impl<T: Fixed> Primitive for T {}

/// A type that is stored in `size_of` bytes, little-endian.
pub(super) trait Fixed: Copy + 'static {
    /// Its tag.
    const NUMBER: u64;
    /// Whether `load` can refuse bytes of the right length.
    const HAS_GAPS: bool = false;

    fn store(self, room: &mut [u8]);
    fn load(bytes: &[u8]) -> Option<Self>;
}

/// Implements [`Fixed`] for types that are stored as themselves, or as an unsigned number.
macro_rules! fixed {
    ($($type:ty = $number:literal),*) => { $(fixed!($type = $number, as $type, gaps false);)* };
    ($type:ty = $number:literal, as $stored:ty, gaps $has_gaps:literal) => {
        impl Fixed for $type {
            const NUMBER: u64 = $number;
            const HAS_GAPS: bool = $has_gaps;

            #[inline(always)]
            fn store(self, room: &mut [u8]) {
                room.copy_from_slice(&<$stored>::from(self).to_le_bytes());
            }

            #[inline(always)]
            fn load(bytes: &[u8]) -> Option<Self> {
                <$stored>::from_le_bytes(bytes.try_into().ok()?).try_into().ok()
            }
        }
    };
}

fixed!(u8 = 1, u16 = 2, u32 = 3, u64 = 4, i8 = 5, i16 = 6, i32 = 7, i64 = 8, f32 = 9, f64 = 10);
fixed!(bool = 11, as u8, gaps true);
fixed!(char = 12, as u32, gaps true);

impl Fixed for () {
    const NUMBER: u64 = 13;

    #[inline(always)]
    fn store(self, _: &mut [u8]) {}

    #[inline(always)]
    fn load(_: &[u8]) -> Option<Self> {
        Some(())
    }
}

pub(super) fn slice_tag<T: Fixed>() -> TypeTag {
    TypeTag(32 + T::NUMBER)
}

/// A slice of primitives, in memory or in a stream.
///
/// Those in a stream are little-endian and not aligned, so they cannot be lent as a `&[T]`. Bytes
/// can: `&[u8]` is the same type in a stream as `Slice<u8>`.
///
/// ```
/// use spillmap::serializer::{BlockId, Compact, SerializerManager, Slice};
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let manager = SerializerManager::builder(Compact).build(&pool)?;
/// let buffer = manager.serialize_to_buffer(&pool, BlockId::cached(1), [Slice::new(&[2u32, 3])])?;
///
/// let mut reader = manager.reader::<Slice<u32>, _>(&pool, BlockId::cached(1), buffer.source())?;
/// assert_eq!(reader.next_value()?.map(|slice| slice.iter().sum()), Some(5));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
pub struct Slice<'a, T>(pub(super) Form<'a, T>);

#[derive(Clone, Copy)]
pub(super) enum Form<'a, T> {
    Native(&'a [T]),
    /// `bytes` are `len` valid elements.
    Stored {
        len: usize,
        bytes: &'a [u8],
    },
}

impl<'a, T: Primitive> Slice<'a, T> {
    /// Borrows `elements`.
    pub fn new(elements: &'a [T]) -> Self {
        Self(Form::Native(elements))
    }

    /// Checks that `bytes` are `len` elements.
    #[inline]
    pub(super) fn stored(len: usize, bytes: &'a [u8]) -> Option<Self> {
        let is_valid = len.checked_mul(size_of::<T>()) == Some(bytes.len())
            && (!T::HAS_GAPS || bytes.chunks(size_of::<T>()).all(|one| T::load(one).is_some()));
        is_valid.then_some(Self(Form::Stored { len, bytes }))
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        match self.0 {
            Form::Native(elements) => elements.len(),
            Form::Stored { len, .. } => len,
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The element at `index`, if there is one.
    #[inline]
    pub fn get(&self, index: usize) -> Option<T> {
        match self.0 {
            Form::Native(elements) => elements.get(index).copied(),
            Form::Stored { len, .. } if index >= len => None,
            Form::Stored { bytes, .. } => {
                T::load(bytes.get(index * size_of::<T>()..)?.get(..size_of::<T>())?)
            }
        }
    }

    /// The elements in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = T> + Clone + use<'a, T> {
        let (native, len, bytes) = match self.0 {
            Form::Native(elements) => (elements, 0, &[][..]),
            Form::Stored { len, bytes } => (&[][..], len, bytes),
        };
        // Elements of no size have a length, but no bytes to cut up.
        let sized = bytes.chunks_exact(size_of::<T>().max(1));
        let empty = core::iter::repeat_n(bytes, if size_of::<T>() == 0 { len } else { 0 });
        native.iter().copied().chain(sized.chain(empty).filter_map(T::load))
    }
}

impl<T: Primitive> Value for Slice<'_, T> {
    type Borrowed<'a> = Slice<'a, T>;
    const IS_COMPACT: bool = true;

    fn tag() -> TypeTag {
        slice_tag::<T>()
    }

    #[inline]
    fn write_compact(slice: &Slice<'_, T>, output: &mut Output<'_>) {
        varint::write_len(slice.len(), output);
        match slice.0 {
            Form::Stored { bytes, .. } => output.write(bytes),
            Form::Native(elements) => {
                let room = output.take(size_of_val(elements)).unwrap_or_default();
                let rooms = room.chunks_exact_mut(size_of::<T>().max(1));
                rooms.zip(elements).for_each(|(room, element)| element.store(room));
            }
        }
    }

    #[inline]
    fn read_compact<'a>(bytes: &mut &'a [u8]) -> Option<Slice<'a, T>> {
        let len = varint::read_len(bytes)?;
        Slice::stored(len, bytes.split_off(..len.checked_mul(size_of::<T>())?)?)
    }
}

impl<T: Primitive + PartialEq> PartialEq for Slice<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<T: Primitive + fmt::Debug> fmt::Debug for Slice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
