//! How a type says what it is, and what a serializer implements.

use crate::bytes::put;

/// The number that stands for a type in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "ClassTag")]
pub struct TypeTag(pub(super) u64);

/// Set in the tag of every type that is not compact.
const NAMED: u64 = 1 << 63;

impl TypeTag {
    /// No type has this tag. An option's is that of a pair that starts with it.
    const OPTION: Self = Self(15);

    /// The tag of a type that is not compact. Put a version in the name, as in `"Row v2"`, and
    /// raise it when the type's layout changes, so that old streams are refused.
    pub fn named(name: &str) -> Self {
        Self::named_by(name.bytes())
    }

    pub(super) fn named_by(name: impl Iterator<Item = u8>) -> Self {
        Self(fnv1a(name) | NAMED)
    }

    fn pair(Self(key): Self, Self(value): Self) -> Self {
        let hash = fnv1a(key.to_le_bytes().into_iter().chain(value.to_le_bytes()));
        Self(hash & !NAMED | (key | value) & NAMED)
    }

    /// Whether the compact serializer knows the type. It knows a tuple if it knows every field.
    pub fn is_compact(self) -> bool {
        self.0 & NAMED == 0
    }
}

fn fnv1a(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

/// A type that streams can hold. [`Serializer`] has an example.
pub trait Value {
    /// The same type, borrowing for `'a`. It is `Self` if the type borrows nothing.
    type Borrowed<'a>;

    /// The type's tag, from [`TypeTag::named`].
    fn tag() -> TypeTag;

    /// The tag in streams from before `Serde`'s tag covered the shape of its type.
    #[doc(hidden)]
    fn older_tag() -> TypeTag {
        Self::tag()
    }

    // Without specialization, this is how generic code reaches the compact serializer.

    #[doc(hidden)]
    const IS_COMPACT: bool = false;

    #[doc(hidden)]
    fn write_compact(_value: &Self::Borrowed<'_>, _output: &mut Output<'_>) {}

    #[doc(hidden)]
    fn read_compact<'a>(_bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>> {
        None
    }
}

/// A tuple is its fields, end to end. Its tag is that of its first field paired with the others.
macro_rules! tuple {
    ($first:ident $($rest:ident $number:tt)+ => $others:ty) => {
        impl<$first: Value, $($rest: Value),+> Value for ($first, $($rest),+) {
            type Borrowed<'a> = ($first::Borrowed<'a>, $($rest::Borrowed<'a>),+);
            const IS_COMPACT: bool = $first::IS_COMPACT && <$others>::IS_COMPACT;

            fn tag() -> TypeTag {
                TypeTag::pair($first::tag(), <$others>::tag())
            }

            fn older_tag() -> TypeTag {
                TypeTag::pair($first::older_tag(), <$others>::older_tag())
            }

            #[inline(always)]
            fn write_compact(value: &Self::Borrowed<'_>, output: &mut Output<'_>) {
                $first::write_compact(&value.0, output);
                $($rest::write_compact(&value.$number, output);)+
            }

            #[inline(always)]
            fn read_compact<'a>(bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>> {
                Some(($first::read_compact(bytes)?, $($rest::read_compact(bytes)?),+))
            }
        }

        impl<$first: BuiltIn, $($rest: BuiltIn),+> BuiltIn for ($first, $($rest),+) {}
    };
}

tuple!(A B 1 => B);
tuple!(A B 1 C 2 => (B, C));
tuple!(A B 1 C 2 D 3 => (B, C, D));
tuple!(A B 1 C 2 D 3 E 4 => (B, C, D, E));
tuple!(A B 1 C 2 D 3 E 4 F 5 => (B, C, D, E, F));
tuple!(A B 1 C 2 D 3 E 4 F 5 G 6 => (B, C, D, E, F, G));
tuple!(A B 1 C 2 D 3 E 4 F 5 G 6 H 7 => (B, C, D, E, F, G, H));

/// An option is whether it is `Some`, and then any value.
impl<T: Value> Value for Option<T> {
    type Borrowed<'a> = Option<T::Borrowed<'a>>;
    const IS_COMPACT: bool = T::IS_COMPACT;

    fn tag() -> TypeTag {
        TypeTag::pair(TypeTag::OPTION, T::tag())
    }

    #[inline(always)]
    fn write_compact(value: &Self::Borrowed<'_>, output: &mut Output<'_>) {
        bool::write_compact(&value.is_some(), output);
        if let Some(value) = value {
            T::write_compact(value, output);
        }
    }

    #[inline(always)]
    fn read_compact<'a>(bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>> {
        if bool::read_compact(bytes)? { T::read_compact(bytes).map(Some) } else { Some(None) }
    }
}

impl<T: BuiltIn> BuiltIn for Option<T> {}

/// Marks the compact types. Other crates cannot implement it.
pub(super) trait BuiltIn {}

/// The number that stands for a serializer in every block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SerializerId(pub(super) u8);

impl SerializerId {
    /// The [`Compact`](super::Compact) serializer.
    pub const COMPACT: Self = Self(1);
    /// Serde with postcard.
    pub const POSTCARD: Self = Self(2);

    /// A user's serializer. `N` is from 128 to 255, or it does not compile.
    pub const fn custom<const N: u8>() -> Self {
        const { assert!(N >= 128, "numbers below 128 are reserved") };
        Self(N)
    }
}

/// A manager's default serializer. It implements [`Encode`] and [`Decode`] for the types it knows.
///
/// ```
/// use spillmap::serializer::*;
///
/// #[derive(Debug, PartialEq)]
/// struct Colour([u8; 3]);
///
/// impl Value for Colour {
///     type Borrowed<'a> = Self;
///     fn tag() -> TypeTag {
///         TypeTag::named("Colour")
///     }
/// }
///
/// #[derive(Clone)]
/// struct Rgb;
///
/// impl Serializer for Rgb {
///     const ID: SerializerId = SerializerId::custom::<128>();
/// }
///
/// impl Encode<Colour> for Rgb {
///     fn encode(&self, colour: &Colour, output: &mut Output<'_>) -> Result<(), u32> {
///         output.write(&colour.0);
///         Ok(())
///     }
/// }
///
/// impl Decode<Colour> for Rgb {
///     fn decode(&self, bytes: &mut &[u8]) -> Option<Colour> {
///         bytes.split_off(..3)?.try_into().ok().map(Colour)
///     }
/// }
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let manager = SerializerManager::builder(Rgb).build(&pool)?;
/// let buffer = manager.serialize_to_buffer(&pool, BlockId::cached(1), [Colour([0, 128, 128])])?;
/// let mut reader = manager.reader::<Colour, _>(&pool, BlockId::cached(1), buffer.source())?;
/// assert_eq!(reader.next_value()?, Some(Colour([0, 128, 128])));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Serializer: Clone {
    /// Its number, which a reader checks.
    const ID: SerializerId;
}

/// A serializer that can write a `T`.
pub trait Encode<T: Value>: Serializer {
    /// Writes `value` so that its end can be found again. For a value that does not fit the block
    /// at hand it is called a second time, and must write the same.
    ///
    /// # Errors
    ///
    /// A code for [`Error::SerializerFailed`](crate::Error::SerializerFailed).
    fn encode(&self, value: &T::Borrowed<'_>, output: &mut Output<'_>) -> Result<(), u32>;
}

/// A serializer that can read a `T`.
pub trait Decode<T: Value>: Serializer {
    /// Takes a value off the front of `bytes`, or returns `None` if they are malformed.
    fn decode<'a>(&self, bytes: &mut &'a [u8]) -> Option<T::Borrowed<'a>>;
}

/// The serializer that a manager has picked: its default one, or `None` for the compact one.
#[derive(Clone)]
pub(crate) struct Picked<D>(pub(super) Option<D>);

impl<D> Picked<D> {
    #[inline(always)]
    pub(crate) fn encode<T: Value>(
        &self,
        value: &T::Borrowed<'_>,
        output: &mut Output<'_>,
    ) -> Result<(), u32>
    where
        D: Encode<T>,
    {
        match &self.0 {
            Some(default) => default.encode(value, output),
            None => {
                T::write_compact(value, output);
                Ok(())
            }
        }
    }

    #[inline(always)]
    pub(crate) fn decode<'a, T: Value>(&self, bytes: &mut &'a [u8]) -> Option<T::Borrowed<'a>>
    where
        D: Decode<T>,
    {
        let Some(default) = &self.0 else { return T::read_compact(bytes) };
        // A user's serializer could put any slice in the place of the rest.
        let len = bytes.len();
        default.decode(bytes).filter(|_| bytes.len() <= len)
    }
}

/// Where a serializer writes a value. What does not fit is only counted, so writing cannot fail.
pub struct Output<'a> {
    pub(super) buffer: &'a mut [u8],
    /// Where the next byte goes, which may be past the end.
    pub(super) position: usize,
}

impl<'a> Output<'a> {
    #[inline(always)]
    pub(crate) fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, position: 0 }
    }

    /// The bytes that have been written or counted.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.position
    }

    /// Appends `bytes`.
    #[inline(always)]
    pub fn write(&mut self, bytes: &[u8]) {
        if let Some(room) = self.take(bytes.len()) {
            put(room, bytes);
        }
    }

    /// Counts `len` bytes, and returns them if they fit.
    #[inline(always)]
    pub(super) fn take(&mut self, len: usize) -> Option<&mut [u8]> {
        let start = self.position;
        let Some(room) = self.buffer.get_mut(start..).and_then(|rest| rest.get_mut(..len)) else {
            core::hint::cold_path();
            self.position = start.saturating_add(len);
            return None;
        };
        self.position = start + len;
        Some(room)
    }
}

opaque_debug!(Output<'a>);
