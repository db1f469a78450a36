//! The two shapes that the admin client's many small types share.

/// A result that is read through methods, one for each field. The type after `=>` is what the
/// method returns, where that is a borrowed form.
macro_rules! description {
    (
        $(#[$doc:meta])*
        pub struct $name:ident {
            $($(#[$field_doc:meta])* $field:ident: $owned:ty $(=> $view:ty)?,)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub struct $name {
            $(pub(super) $field: $owned,)*
        }

        impl $name {
            $(description!(@method $(#[$field_doc])* $field: $owned $(=> $view)?);)*
        }
    };
    (@method $(#[$doc:meta])* $field:ident: $owned:ty) => {
        $(#[$doc])*
        pub fn $field(&self) -> $owned {
            self.$field
        }
    };
    (@method $(#[$doc:meta])* $field:ident: $owned:ty => $view:ty) => {
        $(#[$doc])*
        pub fn $field(&self) -> $view {
            super::macros::View::view(&self.$field)
        }
    };
}

pub(super) trait View<'a, T> {
    fn view(&'a self) -> T;
}

impl<'a> View<'a, &'a str> for String {
    fn view(&'a self) -> &'a str {
        self
    }
}

impl<'a> View<'a, Option<&'a str>> for Option<String> {
    fn view(&'a self) -> Option<&'a str> {
        self.as_deref()
    }
}

impl<'a, T> View<'a, &'a [T]> for Vec<T> {
    fn view(&'a self) -> &'a [T] {
        self
    }
}

impl<'a, T> View<'a, &'a T> for T {
    fn view(&'a self) -> &'a T {
        self
    }
}

/// An enum that the protocol writes as one byte. A code from a newer broker reads as `Unknown`.
macro_rules! coded {
    (
        $(#[$doc:meta])*
        pub enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $code:literal,)* }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            /// One that this release has no name for.
            Unknown = 0,
            $($(#[$variant_doc])* $variant = $code,)*
        }

        impl $name {
            fn from_code(code: i8) -> Self {
                match code {
                    $($code => Self::$variant,)*
                    _ => Self::Unknown,
                }
            }
        }
    };
}
