//! Puts a chain of errors into words.

use std::error::Error;
use std::iter;

use itertools::Itertools;

/// The innermost cause, which is the one that says what went wrong.
pub fn root(error: &dyn Error) -> String {
    chain(error).last().unwrap_or(error).to_string()
}

/// An error and its causes on one line.
pub fn describe(error: &dyn Error) -> String {
    chain(error).join(": ")
}

fn chain(error: &dyn Error) -> impl Iterator<Item = &dyn Error> {
    iter::successors(Some(error), |&error| error.source())
}
