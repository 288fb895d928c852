//! polygpu's text for errors that are only codes.
//!
//! Programs copy, compare, build and match such errors, so they can hold nothing else. Each code
//! shows the text of the last failure that had it: on this thread if there was one, or else on any.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;

use polygpu::Error;

use crate::lock;

/// By the code's name.
type Texts = BTreeMap<String, String>;

thread_local!(static OWN: RefCell<Texts> = RefCell::default());
static ALL: Mutex<Texts> = Mutex::new(BTreeMap::new());

#[cold]
pub(crate) fn remember(code: &dyn fmt::Debug, error: &Error) {
    let (name, text) = (format!("{code:?}"), error.to_string());
    // A thread that is ending has no place for it.
    let _ = OWN.try_with(|own| own.borrow_mut().insert(name.clone(), text.clone()));
    lock(&ALL).insert(name, text);
}

pub(crate) fn describe(code: &dyn fmt::Debug, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let name = format!("{code:?}");
    let own = OWN.try_with(|own| own.borrow().get(&name).cloned()).ok().flatten();
    match own.or_else(|| lock(&ALL).get(&name).cloned()) {
        Some(text) => write!(f, "{name}: {text}"),
        None => f.write_str(&name),
    }
}

/// Declares one library's error, with its code for each of polygpu's kinds.
macro_rules! error_type {
    ($name:ident($code:ty) { $($kinds:pat => $variant:ident,)* }) => {
        /// The code of a failure. It is shown with polygpu's text for the last one that had this code.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub struct $name(pub $code);

        impl From<polygpu::Error> for $name {
            #[cold]
            fn from(error: polygpu::Error) -> Self {
                use polygpu::ErrorKind::*;
                let code = match error.kind() {
                    $($kinds => <$code>::$variant,)*
                };
                $crate::errors::remember(&code, &error);
                Self(code)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $crate::errors::describe(&self.0, f)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }

        impl std::error::Error for $name {}
    };
}

/// Declares a C enumeration under a vendor's names.
macro_rules! c_enum {
    ($name:ident $(or $alias:ident)?: $($variant:ident = $value:expr),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u32)]
        pub enum $name {
            $($variant = $value),*
        }
        $(pub type $alias = $name;)?
    };
}

pub(crate) use {c_enum, error_type};
