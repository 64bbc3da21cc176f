//! The provided default serializer: serde, in postcard's wire format.

use core::{any::type_name, cell::Cell, ops::Deref};

use postcard::ser_flavors::Flavor;
use postcard_schema::{Schema, key::Key};
use serde::{Deserialize, Deserializer, Serialize, de::Error as _, ser::SerializeSeq};

use super::{
    nesting::{Limited, TOO_DEEP, UNREADABLE},
    slice::{Primitive, Slice},
    value::{Decode, Encode, Output, Serializer, SerializerId, TypeTag, Value},
};

/// Serializes any [`Value`] that implements both of serde's traits, as postcard does.
///
/// A type with a schema goes in [`Serde`]. One that borrows from the stream or is recursive
/// implements [`Value`] itself.
///
/// Postcard does not describe its values, so it cannot read `#[serde(tag)]` and
/// `#[serde(untagged)]` enums, or a field left out by `skip_serializing_if`. Each value is therefore
/// read back once as it is written, and refused if that fails. The codes of
/// [`Error::SerializerFailed`](crate::Error::SerializerFailed) are 0 for a value that postcard cannot
/// write, 1 for [`UNREADABLE`](Self::UNREADABLE) and 2 for [`TOO_DEEP`](Self::TOO_DEEP).
///
/// ```
/// use spillmap::serializer::{BlockId, Postcard, Serde, SerializerManager};
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let manager = SerializerManager::builder(Postcard).build(&pool)?;
/// let id = BlockId::cached(1);
/// let buffer = manager.serialize_to_buffer(&pool, id, [("ports", Serde(vec![80u16, 443]))])?;
///
/// let mut reader = manager.reader::<(&str, Serde<Vec<u16>>), _>(&pool, id, buffer.source())?;
/// assert_eq!(reader.next_value()?, Some(("ports", Serde(vec![80, 443]))));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Postcard {
    max_depth: usize,
}

/// The [`Postcard`](struct@Postcard) serializer, for values that nest at most 128 deep.
#[expect(non_upper_case_globals, reason = "it reads as a unit struct, like `Compact`")]
pub const Postcard: Postcard = Postcard { max_depth: 128 };

impl Postcard {
    /// The code for a value that could not be read back.
    pub const UNREADABLE: u32 = UNREADABLE;
    /// The code for a value that nests deeper than [`max_depth`](Self::max_depth).
    pub const TOO_DEEP: u32 = TOO_DEEP;

    /// How deep a value may nest, 128 by default. Each field, element and `Some` is one level below
    /// what holds it. Serde recurses at each level, so this bounds the stack: a deeper value is
    /// refused in writing, and is malformed in reading.
    #[must_use]
    pub const fn max_depth(self, levels: usize) -> Self {
        Self { max_depth: levels }
    }

    /// Writes `value`, and has `read_back` take it off the front of what was written.
    #[inline]
    pub(crate) fn write(
        self,
        value: &impl Serialize,
        output: &mut Output<'_>,
        read_back: impl FnOnce(&mut &[u8], &Cell<u32>) -> bool,
    ) -> Result<(), u32> {
        let (start, code) = (output.position, Cell::new(0));
        let value = Limited::new(value, self.max_depth, &code);
        postcard::serialize_with_flavor(&value, Appender(output)).map_err(|_| code.get())?;
        // A value that did not fit is written again, and checked then.
        if let Some(mut written) = output.buffer.get(start..output.position) {
            code.set(UNREADABLE);
            if !read_back(&mut written, &code) || !written.is_empty() {
                return Err(code.get());
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn read<'a, T: Deserialize<'a>>(
        self,
        bytes: &mut &'a [u8],
        code: &Cell<u32>,
    ) -> Option<T> {
        let mut deserializer = postcard::Deserializer::from_bytes(bytes);
        let value = T::deserialize(Limited::new(&mut deserializer, self.max_depth, code)).ok()?;
        *bytes = deserializer.finalize().ok()?;
        Some(value)
    }
}

impl Default for Postcard {
    fn default() -> Self {
        Postcard
    }
}

impl Serializer for Postcard {
    const ID: SerializerId = SerializerId::POSTCARD;
}

impl<T: for<'a> Value<Borrowed<'a>: Serialize + Deserialize<'a>>> Encode<T> for Postcard {
    #[inline]
    fn encode(&self, value: &T::Borrowed<'_>, output: &mut Output<'_>) -> Result<(), u32> {
        self.write(value, output, |bytes, code| {
            if T::IS_COMPACT {
                *bytes = &[];
            }
            T::IS_COMPACT || self.read::<T::Borrowed<'_>>(bytes, code).is_some()
        })
    }
}

impl<T: for<'a> Value<Borrowed<'a>: Deserialize<'a>>> Decode<T> for Postcard {
    #[inline]
    fn decode<'a>(&self, bytes: &mut &'a [u8]) -> Option<T::Borrowed<'a>> {
        self.read(bytes, &Cell::new(0))
    }
}

struct Appender<'a, 'b>(&'a mut Output<'b>);

impl Flavor for Appender<'_, '_> {
    type Output = ();

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.write(bytes);
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Makes a value of a serde type. The [typed operators](crate::typed) ask nothing more of the type.
///
/// In a stream or a shuffle, the type must also derive `Schema`:
///
/// ```toml
/// postcard-schema = { version = "0.2", features = ["derive"] }
/// ```
///
/// Its tag covers the type's name and shape: the names, types and order of all fields and variants.
/// So a stream cannot be read as another version of its type. Rust does not promise that the names
/// of types never change: for streams that outlive a build, give the manager an explicit tag.
///
/// ```
/// use spillmap::serializer::{Serde, Value};
///
/// #[derive(serde::Serialize, serde::Deserialize, postcard_schema::Schema)]
/// struct Row {
///     id: u32,
/// }
/// Serde::<Row>::tag();
/// ```
///
/// A type whose shape is unknown has no tag:
///
/// ```compile_fail,E0599
/// use spillmap::serializer::{Serde, Value};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Row {
///     id: u32,
/// }
/// Serde::<Row>::tag();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Serde<T>(pub T);

impl<T: Schema> Value for Serde<T> {
    type Borrowed<'a> = Self;

    fn tag() -> TypeTag {
        TypeTag::named_by(short_name::<T>().chain(const { Key::for_path::<T>("").to_bytes() }))
    }

    fn older_tag() -> TypeTag {
        TypeTag::named_by(short_name::<T>())
    }
}

/// The name of `T` without paths, spaces or `&`, as in `Vec<Row>`.
fn short_name<T>() -> impl Iterator<Item = u8> {
    let words = type_name::<T>().split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
    let name = words.filter(|word| !word.ends_with(':')).flat_map(str::bytes);
    name.filter(|byte| !b"& ".contains(byte))
}

impl<T: Serialize> Serialize for Serde<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Serde<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self)
    }
}

/// Writes a borrowed `T` as a [`Serde<T>`], with no clone. `Serde(&value)` cannot be written, since
/// a reference cannot be read back.
#[derive(Clone, Copy, Debug)]
pub struct SerdeRef<'a, T>(Held<'a, T>);

#[derive(Clone, Copy, Debug)]
enum Held<'a, T> {
    Borrowed(&'a T),
    Deserialized(T),
}

impl<'a, T> SerdeRef<'a, T> {
    /// Borrows `value`.
    pub fn new(value: &'a T) -> Self {
        Self(Held::Borrowed(value))
    }
}

impl<T> Deref for SerdeRef<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        match &self.0 {
            Held::Borrowed(value) => value,
            Held::Deserialized(value) => value,
        }
    }
}

impl<T: Schema + 'static> Value for SerdeRef<'_, T> {
    type Borrowed<'a> = SerdeRef<'a, T>;

    fn tag() -> TypeTag {
        Serde::<T>::tag()
    }

    fn older_tag() -> TypeTag {
        Serde::<T>::older_tag()
    }
}

impl<T: Serialize> Serialize for SerdeRef<'_, T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for SerdeRef<'_, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Held::Deserialized).map(Self)
    }
}

/// A slice is its length and its stored bytes, so that it can be lent.
impl<T: Primitive> Serialize for Slice<'_, T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.len(), StoredBytes(*self)).serialize(serializer)
    }
}

struct StoredBytes<'a, T>(Slice<'a, T>);

impl<T: Primitive> Serialize for StoredBytes<'_, T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let len = self.0.len() * size_of::<T>();
        let mut sequence = serializer.serialize_seq(Some(len))?;
        let room = &mut [0; size_of::<u64>()][..size_of::<T>()];
        for element in self.0.iter().take(len) {
            element.store(room);
            room.iter().try_for_each(|byte| sequence.serialize_element(byte))?;
        }
        sequence.end()
    }
}

impl<'de, T: Primitive> Deserialize<'de> for Slice<'de, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (len, bytes) = Deserialize::deserialize(deserializer)?;
        Self::stored(len, bytes).ok_or_else(|| D::Error::custom("a malformed slice"))
    }
}
