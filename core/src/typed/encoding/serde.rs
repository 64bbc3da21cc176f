//! Serde types as values, in postcard's format. Each is read back once as it is written.

use ::serde::{Serialize, de::DeserializeOwned};

use super::{Any, Sealed, Value};
use crate::serializer::{Output, Postcard, Serde, SerdeRef};

macro_rules! serde_value {
    ($type:ty => $borrowed:ty) => {
        impl<T> Sealed for $type {}

        impl<T: Serialize + DeserializeOwned + 'static> Value for $type {
            type Borrowed<'a> = $borrowed;
            type Width = Any;

            #[inline]
            fn encode(value: &Self::Borrowed<'_>, output: &mut Output<'_>) -> Result<(), u32> {
                Postcard
                    .write(value, output, |bytes, code| Postcard.read::<T>(bytes, code).is_some())
            }

            #[inline]
            fn decode<'a>(bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>> {
                Postcard.read(bytes, &0.into())
            }
        }
    };
}

serde_value!(Serde<T> => Serde<T>);
serde_value!(SerdeRef<'_, T> => SerdeRef<'a, T>);
