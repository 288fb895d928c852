//! The two tables in which a vendor module is written.

/// The first of two alternatives, if it is there.
macro_rules! either {
    ([] $fallback:expr) => {
        $fallback
    };
    ([$given:expr] $fallback:expr) => {
        $given
    };
}

macro_rules! is_required {
    (required) => {
        true
    };
    (optional) => {
        false
    };
}

/// Declares types and constants, and lists them in `SCALARS`, `CONSTANTS` and `RECORDS`.
/// `[major, minor]` after a name is the first version that has it.
macro_rules! types {
    (
        aliases { $($alias:ident = $aliased:ty;)* }
        handles { $($handle:ident;)* }
        enums { $($enum:ident { $($variant:ident $([$vmajor:literal, $vminor:literal])? = $value:literal,)* })* }
        constants { $($constant:ident: $cty:ty = $cvalue:expr;)* }
        structs { $(
            $(#[$attribute:meta])*
            $record:ident $([$rmajor:literal, $rminor:literal])? { $($field:ident $(as $cname:literal)?: $fty:ty,)* }
        )* }
    ) => {
        $(#[allow(missing_docs)] pub type $alias = $aliased;)*
        $(
            #[allow(missing_docs)]
            #[repr(transparent)]
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub struct $handle(pub *mut std::ffi::c_void);

            impl $handle {
                /// The null handle.
                pub const NULL: Self = Self(std::ptr::null_mut());
            }

            impl Default for $handle {
                fn default() -> Self {
                    Self::NULL
                }
            }

            // SAFETY: an opaque token, which only the vendor's thread-safe library dereferences.
            unsafe impl Send for $handle {}
            // SAFETY: as above.
            unsafe impl Sync for $handle {}
        )*
        $(
            #[allow(missing_docs)]
            #[repr(transparent)]
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            pub struct $enum(pub std::ffi::c_int);

            $(#[allow(missing_docs)] pub const $variant: $enum = $enum($value);)*

            impl $enum {
                /// The enumerator's name, if it is declared here.
                pub fn name(self) -> Option<&'static str> {
                    match self.0 {
                        $($value => Some(stringify!($variant)),)*
                        _ => None,
                    }
                }
            }
        )*
        $(#[allow(missing_docs)] pub const $constant: $cty = $cvalue;)*
        $(
            #[allow(missing_docs)]
            #[repr(C)]
            $(#[$attribute])*
            #[derive(Clone, Copy, Debug)]
            pub struct $record { $(pub $field: $fty,)* }

            impl Default for $record {
                fn default() -> Self {
                    // SAFETY: the fields are integers and raw pointers, for which zero is valid.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        pub(super) const SCALARS: &[$crate::Scalar] = &[
            $($crate::Scalar { name: stringify!($alias), size: size_of::<$alias>() },)*
            $($crate::Scalar { name: stringify!($handle), size: size_of::<$handle>() },)*
            $($crate::Scalar { name: stringify!($enum), size: size_of::<$enum>() },)*
        ];
        pub(super) const CONSTANTS: &[$crate::Constant] = &[
            $($($crate::Constant {
                name: stringify!($variant),
                value: $variant.0 as i128,
                since: either!([$(Some(($vmajor, $vminor)))?] None),
            },)*)*
            $($crate::Constant { name: stringify!($constant), value: $constant as i128, since: None },)*
        ];
        pub(super) const RECORDS: &[$crate::Record] = &[$($crate::Record {
            name: stringify!($record),
            size: size_of::<$record>(),
            align: align_of::<$record>(),
            since: either!([$(Some(($rmajor, $rminor)))?] None),
            fields: &[$($crate::Field {
                name: either!([$($cname)?] stringify!($field)),
                ty: stringify!($fty),
                offset: std::mem::offset_of!($record, $field),
                size: size_of::<$fty>(),
            },)*],
        },)*];
    };
}

/// Declares `Functions` and `ABI`. A row is `required|optional [first version] name = symbol(…)`,
/// where `= symbol` is left out if it is the name, and `-> type` if it is the status type.
macro_rules! functions {
    (
        status $status:ty;
        $($need:ident [$major:literal, $minor:literal] $name:ident $(= $symbol:ident)?
            ($($parameter:ident: $ty:ty),*) $(-> $returns:ty)?;)*
    ) => {
        /// The library's entry points. One that it does not export is `None`.
        ///
        /// The pointers are valid while the library stays open.
        #[allow(missing_docs, clippy::type_complexity)]
        #[non_exhaustive]
        pub struct Functions {
            $(pub $name: Option<unsafe extern "C" fn($($parameter: $ty),*) -> return_type!($($returns,)? $status)>,)*
        }

        impl Functions {
            /// Looks every symbol up.
            pub fn load(library: &$crate::search::Library) -> Self {
                // SAFETY: a library that exports one of these symbols gives it the vendor's signature.
                unsafe { Self { $($name: library.function(either!([$(stringify!($symbol))?] stringify!($name))),)* } }
            }

            /// The declarations whose symbols the library does not export.
            #[inline(never)]
            pub fn missing(&self) -> impl Iterator<Item = &'static $crate::Function> + use<> {
                let absent = [$(self.$name.is_none()),*];
                ABI.functions.iter().zip(absent).filter_map(|(function, absent)| absent.then_some(function))
            }
        }

        /// This module's declarations, as data.
        pub const ABI: $crate::Abi = $crate::Abi {
            functions: &[$($crate::Function {
                name: stringify!($name),
                symbol: either!([$(stringify!($symbol))?] stringify!($name)),
                since: ($major, $minor),
                required: is_required!($need),
                parameters: &[$(stringify!($ty)),*],
                returns: either!([$(stringify!($returns))?] stringify!($status)),
            },)*],
            scalars: types::SCALARS,
            constants: types::CONSTANTS,
            records: types::RECORDS,
        };
    };
}

macro_rules! return_type {
    ($first:ty $(, $status:ty)?) => {
        $first
    };
}
