//! The three targets, under the names that each tool has for them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Target {
    #[value(name = "x86_64", alias = "x86_64-unknown-linux-musl")]
    X86_64,
    #[value(alias = "aarch64-unknown-linux-musl")]
    Aarch64,
    #[value(alias = "armv7-unknown-linux-musleabihf")]
    Armv7,
}

impl Target {
    pub(super) const ALL: [Self; 3] = [Self::X86_64, Self::Aarch64, Self::Armv7];

    pub(super) fn triple(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64-unknown-linux-musl",
            Self::Aarch64 => "aarch64-unknown-linux-musl",
            Self::Armv7 => "armv7-unknown-linux-musleabihf",
        }
    }

    pub(super) fn debian_architecture(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
            Self::Armv7 => "armhf",
        }
    }

    /// As qemu and Debian's folders spell it.
    pub(super) fn cpu(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::Armv7 => "arm",
        }
    }

    /// Debian's folder for the libraries of `libc`, which is `musl` or `gnu`.
    pub(super) fn library_folder(self, libc: &str) -> String {
        format!("{}-linux-{libc}{}", self.cpu(), if self == Self::Armv7 { "eabihf" } else { "" })
    }
}
