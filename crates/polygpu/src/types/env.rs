//! Settings from the environment.

use std::fmt::Display;
use std::str::FromStr;

use crate::{Error, Result};

/// The value of the variable `name`. An empty one counts as unset.
pub(crate) fn parse<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let value = value.to_string_lossy();
    value
        .trim()
        .parse()
        .map(Some)
        .map_err(|error| Error::invalid(format!("{name}={value}: {error}")))
}
