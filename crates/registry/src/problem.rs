//! A fault in a record, with the path to its field, and the limit on nesting.

use std::fmt;

use milena::{Error, Result};

const MAX_DEPTH: usize = 100;

/// What is wrong with some data, and where in it.
#[derive(Debug, Clone)]
pub(crate) struct Problem(Box<Details>);

#[derive(Debug, Clone)]
struct Details {
    message: String,
    path: String,
    is_limit: bool,
}

pub(crate) type Walked<T = ()> = Result<T, Problem>;

impl Problem {
    #[cold]
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            message: message.to_string(),
            path: String::new(),
            is_limit: false,
        }))
    }

    #[cold]
    pub(crate) fn limit(message: impl fmt::Display) -> Self {
        let mut problem = Self::new(message);
        problem.0.is_limit = true;
        problem
    }

    #[cfg(feature = "avro")]
    pub(crate) fn is_limit(&self) -> bool {
        self.0.is_limit
    }

    /// The path to a limit would be as long as the limit is deep, so it is left out.
    #[cold]
    pub(crate) fn within(mut self, step: impl fmt::Display) -> Self {
        let Details { path, is_limit, .. } = &mut *self.0;
        if !*is_limit {
            let dot = if path.is_empty() || path.starts_with('[') { "" } else { "." };
            *path = format!("{step}{dot}{path}");
        }
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0.path {
            "" => f.write_str(&self.0.message),
            path => write!(f, "field {path}: {}", self.0.message),
        }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::invalid_data(problem)
    }
}

#[inline]
pub(crate) fn check_depth(depth: usize) -> Walked {
    if depth > MAX_DEPTH {
        return Err(Problem::limit(format_args!("it nests deeper than {MAX_DEPTH} levels")));
    }
    Ok(())
}
