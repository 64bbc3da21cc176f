//! The methods that the builders have in common, and those that the cursors do.

/// The options of a builder whose fields are `bytes`, the byte operator's, and `max_record_bytes`.
macro_rules! builder_methods {
    () => {
        /// Its name in [`Pool::usage`] and in errors.
        pub fn name(self, name: &'static str) -> Self {
            Self { bytes: self.bytes.name(name), ..self }
        }

        /// The longest encoded key and value together. Several times this is reserved at once, so no
        /// row is refused for lack of memory. The default is 1/64 of the pool's limit, and at most
        /// 1 MiB; the reserve then grows with the longest row so far.
        pub fn max_record_bytes(self, bytes: usize) -> Self {
            Self {
                bytes: self.bytes.max_record_bytes(bytes),
                max_record_bytes: Some(bytes),
                ..self
            }
        }
    };
}

/// `push_batch` for keys and values of these types. `$pass_on` gives staged rows to the byte operator.
macro_rules! push_batch {
    ($key:ident, $value:ident, $pass_on:path) => {
        /// [Pushes](Self::push) each key and value in turn, in a tighter loop.
        ///
        /// # Errors
        ///
        /// As [`push`](Self::push), with the number of rows that were added.
        pub fn push_batch<'k, 'v>(
            &mut self,
            rows: impl IntoIterator<Item = ($key::Borrowed<'k>, $value::Borrowed<'v>)>,
        ) -> Result<(), $crate::error::BatchError> {
            self.stage.push_all::<$value>(rows.into_iter(), |rows| $pass_on(&mut self.bytes, rows))
        }
    };
}

/// The methods of a cursor that only pass a call on to its field `bytes`.
macro_rules! cursor_methods {
    () => {
        /// Works until a record or the end is ready, or about `bytes` have been processed. If it must
        /// wait for a sibling, `waker` is woken when it can go on.
        ///
        /// # Errors
        ///
        /// As [`next_record`](Self::next_record).
        pub fn step(
            &mut self,
            bytes: usize,
            waker: &core::task::Waker,
        ) -> Result<$crate::operator::Step> {
            self.bytes.step(bytes, waker)
        }

        /// Waits until a record or the end is ready, and yields to other tasks after each step.
        ///
        /// # Errors
        ///
        /// As [`step`](Self::step).
        pub async fn ready(&mut self) -> Result<()> {
            self.bytes.ready().await
        }

        /// What the operator holds, and what it has spilled and read.
        pub fn usage(&self) -> Usage {
            self.bytes.usage()
        }
    };
}

/// The methods of a cursor of keys and values, whose fields are `bytes` and `scratch`.
macro_rules! record_methods {
    ($key:ident, $value:ident) => {
        /// The next key and value, or `None` at the end.
        ///
        /// # Errors
        ///
        /// A failure of the store, which every later call returns too.
        #[inline(always)]
        pub fn next_record(
            &mut self,
        ) -> Result<Option<($key::Borrowed<'_>, $value::Borrowed<'_>)>> {
            let Some((key, value)) = self.bytes.next_record()? else { return Ok(None) };
            Ok(Some((read_key::<$key>(key, &mut self.scratch)?, read_value::<$value>(value)?)))
        }

        cursor_methods!();
    };
}

/// Makes such a cursor an iterator, where neither type borrows.
macro_rules! records_iterator {
    ($name:ident) => {
        impl<K, V> Iterator for $name<K, V>
        where
            K: for<'a> Key<Borrowed<'a> = K>,
            V: for<'a> Value<Borrowed<'a> = V>,
        {
            type Item = Result<(K, V)>;

            #[inline(always)]
            fn next(&mut self) -> Option<Self::Item> {
                self.next_record().transpose()
            }
        }
    };
}

/// Implements `Debug` to print only the type's name, for a type whose parameters have bounds.
macro_rules! bounded_debug {
    ($name:ident<$($parameter:tt),*> where $($bounds:tt)*) => {
        impl<$($parameter),*> core::fmt::Debug for $name<$($parameter),*> where $($bounds)* {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

pub(super) use bounded_debug;
pub(super) use builder_methods;
pub(super) use cursor_methods;
pub(super) use push_batch;
pub(super) use record_methods;
pub(super) use records_iterator;
