//! A limit on how deep a serde value nests, since serde recurses once for each level.
//!
//! [`Limited`] wraps each of serde's traits in turn and forwards its calls. Whatever a call passes
//! on (a field, a visitor, a sequence) is wrapped too, so the count of levels travels with it.

use core::{cell::Cell, fmt};

use serde::{
    Deserializer, Serialize, Serializer,
    de::{self, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor},
    ser,
};

pub(super) const UNREADABLE: u32 = 1;
pub(super) const TOO_DEEP: u32 = 2;

pub(super) struct Limited<'a, T> {
    inner: T,
    limit: Limit<'a>,
}

#[derive(Clone, Copy)]
struct Limit<'a> {
    /// How many more levels may lie below this one.
    levels: usize,
    /// Gets the reason for a refusal, which postcard's errors have no room for.
    code: &'a Cell<u32>,
}

impl<'a, T> Limited<'a, T> {
    pub(super) fn new(inner: T, levels: usize, code: &'a Cell<u32>) -> Self {
        Self { inner, limit: Limit { levels, code } }
    }
}

impl<'a> Limit<'a> {
    /// Wraps something at this level.
    #[inline]
    fn wrap<T>(self, inner: T) -> Limited<'a, T> {
        Limited { inner, limit: self }
    }

    /// Wraps something one level down, or makes an error with `custom`.
    #[inline]
    fn nest<T, E>(self, inner: T, custom: fn(&'static str) -> E) -> Result<Limited<'a, T>, E> {
        let Some(levels) = self.levels.checked_sub(1) else {
            self.code.set(TOO_DEEP);
            return Err(custom("nested too deep"));
        };
        Ok(Limited::new(inner, levels, self.code))
    }
}

impl<T: Serialize + ?Sized> Serialize for Limited<'_, &T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.inner.serialize(self.limit.wrap(serializer))
    }
}

/// A serializer's methods for values with no parts, with one part, and with many.
macro_rules! serialize {
    (leaf $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            self.inner.$method($($argument),*)
        }
    )*};
    (one $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<T>(self, $($argument: $type,)* value: &T) -> Result<S::Ok, S::Error>
        where
            T: Serialize + ?Sized,
        {
            self.inner.$method($($argument,)* &self.limit.nest(value, ser::Error::custom)?)
        }
    )*};
    (many $($method:ident($($argument:ident: $type:ty),*) -> $parts:ident)*) => {$(
        type $parts = Limited<'a, S::$parts>;

        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<Self::$parts, S::Error> {
            Ok(self.limit.wrap(self.inner.$method($($argument),*)?))
        }
    )*};
}

type Name = &'static str;

impl<'a, S: Serializer> Serializer for Limited<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    serialize! { leaf
        serialize_u8(v: u8) serialize_u16(v: u16) serialize_u32(v: u32) serialize_u64(v: u64)
        serialize_i8(v: i8) serialize_i16(v: i16) serialize_i32(v: i32) serialize_i64(v: i64)
        serialize_u128(v: u128) serialize_i128(v: i128) serialize_f32(v: f32) serialize_f64(v: f64)
        serialize_bool(v: bool) serialize_char(v: char) serialize_str(v: &str)
        serialize_bytes(v: &[u8]) serialize_none() serialize_unit() serialize_unit_struct(n: Name)
        serialize_unit_variant(n: Name, index: u32, variant: Name)
    }
    serialize! { one
        serialize_some() serialize_newtype_struct(n: Name)
        serialize_newtype_variant(n: Name, index: u32, variant: Name)
    }
    serialize! { many
        serialize_seq(len: Option<usize>) -> SerializeSeq
        serialize_map(len: Option<usize>) -> SerializeMap
        serialize_tuple(len: usize) -> SerializeTuple
        serialize_struct(n: Name, len: usize) -> SerializeStruct
        serialize_tuple_struct(n: Name, len: usize) -> SerializeTupleStruct
        serialize_tuple_variant(n: Name, index: u32, v: Name, len: usize) -> SerializeTupleVariant
        serialize_struct_variant(n: Name, index: u32, v: Name, len: usize) -> SerializeStructVariant
    }

    fn collect_str<T: fmt::Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.inner.collect_str(value)
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

/// The traits that take the parts of a value, each one level down.
macro_rules! serialize_parts {
    ($($trait:ident { $($method:ident($($key:ident)?))+ $(, $skip:ident)? })*) => {$(
        impl<S: ser::$trait> ser::$trait for Limited<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(#[inline]
            fn $method<T>(&mut self, $($key: Name,)? value: &T) -> Result<(), S::Error>
            where
                T: Serialize + ?Sized,
            {
                self.inner.$method($($key,)? &self.limit.nest(value, ser::Error::custom)?)
            })+

            // A reader would take the next field's bytes for the missing one's.
            $(fn $skip(&mut self, _: Name) -> Result<(), S::Error> {
                self.limit.code.set(UNREADABLE);
                Err(ser::Error::custom("a field is skipped"))
            })?

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.inner.end()
            }
        }
    )*};
}

serialize_parts! {
    SerializeSeq { serialize_element() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeStruct { serialize_field(key), skip_field }
    SerializeStructVariant { serialize_field(key), skip_field }
}

/// Methods that take a visitor. That of a value with parts is wrapped.
macro_rules! deserialize {
    (leaf $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* v: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($argument,)* v)
        }
    )*};
    (parts $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* v: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($argument,)* self.limit.wrap(v))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Limited<'_, D> {
    type Error = D::Error;

    // Postcard refuses the last three, so nothing nests below them.
    deserialize! { leaf
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_f32() deserialize_f64() deserialize_bool() deserialize_char() deserialize_str()
        deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_unit()
        deserialize_unit_struct(n: Name)
        deserialize_any() deserialize_ignored_any() deserialize_identifier()
    }
    deserialize! { parts
        deserialize_option() deserialize_seq() deserialize_map() deserialize_tuple(len: usize)
        deserialize_newtype_struct(n: Name) deserialize_tuple_struct(n: Name, len: usize)
        deserialize_struct(n: Name, fields: &'static [Name])
        deserialize_enum(n: Name, variants: &'static [Name])
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

/// Has only the methods that postcard calls for a value with parts.
impl<'de, V: Visitor<'de>> Visitor<'de> for Limited<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_none<E: de::Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, content: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.limit.nest(content, de::Error::custom)?)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, content: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(self.limit.nest(content, de::Error::custom)?)
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, parts: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.limit.wrap(parts))
    }

    fn visit_map<A: MapAccess<'de>>(self, parts: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(self.limit.wrap(parts))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, variant: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.limit.wrap(variant))
    }
}

/// A seed reads one part of a value, and so goes one level down.
impl<'de, T: DeserializeSeed<'de>> DeserializeSeed<'de> for Limited<'_, T> {
    type Value = T::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, part: D) -> Result<T::Value, D::Error> {
        self.inner.deserialize(self.limit.nest(part, de::Error::custom)?)
    }
}

/// Methods that read the next part with a seed.
macro_rules! next_part {
    ($($method:ident -> $value:ty),*) => {
        $(#[inline]
        fn $method<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<$value, A::Error> {
            self.inner.$method(self.limit.wrap(seed))
        })*

        fn size_hint(&self) -> Option<usize> {
            self.inner.size_hint()
        }
    };
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Limited<'_, A> {
    type Error = A::Error;

    next_part!(next_element_seed -> Option<T::Value>);
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Limited<'_, A> {
    type Error = A::Error;

    next_part!(next_key_seed -> Option<T::Value>, next_value_seed -> T::Value);
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Limited<'a, A> {
    type Error = A::Error;
    type Variant = Limited<'a, A::Variant>;

    fn variant_seed<T>(self, seed: T) -> Result<(T::Value, Self::Variant), A::Error>
    where
        T: DeserializeSeed<'de>,
    {
        self.inner.variant_seed(seed).map(|(index, variant)| (index, self.limit.wrap(variant)))
    }
}

impl<'de, D: VariantAccess<'de>> VariantAccess<'de> for Limited<'_, D> {
    type Error = D::Error;

    fn unit_variant(self) -> Result<(), D::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, D::Error> {
        self.inner.newtype_variant_seed(self.limit.wrap(seed))
    }

    deserialize!(parts tuple_variant(len: usize) struct_variant(fields: &'static [Name]));
}
