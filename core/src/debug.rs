//! `Debug` for public types whose fields tell a user nothing, or are secret.

/// Implements `Debug` to print only the type's name, whatever its parameters are.
macro_rules! opaque_debug {
    ($name:ident $(<$($parameter:tt),+>)?) => {
        impl$(<$($parameter),+>)? core::fmt::Debug for $name$(<$($parameter),+>)? {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
