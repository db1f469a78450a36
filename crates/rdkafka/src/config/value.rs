//! Parses a value as librdkafka does, with the same error messages.

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    Bool,
    Int(i64, i64),
    /// An integer that may also be written `all`, for -1.
    Acks,
    Float(f64, f64),
    /// One of these space-separated choices. `a|b` are two spellings of one.
    OneOf(&'static str),
    /// A comma-separated list of any of these choices, which spaces or commas separate.
    Flags(&'static str),
    /// Only C code can set it.
    Pointer,
}

impl Kind {
    /// The value in its usual spelling.
    pub(super) fn parse(self, key: &str, value: &str) -> Result<String, String> {
        let invalid =
            |text| format!("Invalid value \"{text}\" for configuration property \"{key}\"");
        let not_a_number = || format!("Invalid value for configuration property \"{key}\"");
        let outside = |number: &dyn ToString, min: &dyn ToString, max: &dyn ToString| {
            let [number, min, max] = [number, min, max].map(ToString::to_string);
            format!(
                "Configuration property \"{key}\" value {number} is outside allowed range \
                 {min}..{max}\n"
            )
        };
        match self {
            Self::Text => Ok(value.trim_start().to_owned()),
            Self::Bool => match value.to_ascii_lowercase().as_str() {
                "true" | "t" | "1" => Ok(true.to_string()),
                "false" | "f" | "0" => Ok(false.to_string()),
                _ => Err(format!("Expected bool value for \"{key}\": true or false")),
            },
            Self::Acks if value.eq_ignore_ascii_case("all") => Ok((-1).to_string()),
            Self::Acks => Self::Int(-1, 1000).parse(key, value),
            Self::Int(min, max) => match leading_integer(value).ok_or_else(not_a_number)? {
                number if (min..=max).contains(&number) => Ok(number.to_string()),
                number => Err(outside(&number, &min, &max)),
            },
            Self::Float(min, max) => match leading_float(value).ok_or_else(not_a_number)? {
                number if (min..=max).contains(&number) => Ok(number.to_string()),
                number => Err(outside(&number, &min, &max)),
            },
            Self::OneOf(choices) => {
                choose(choices, value.trim_start()).map(str::to_owned).ok_or_else(|| invalid(value))
            }
            Self::Flags(choices) => {
                let flags = value.split(',').map(str::trim).filter(|flag| !flag.is_empty());
                let flags = flags.map(|flag| choose(choices, flag).ok_or_else(|| invalid(flag)));
                Ok(flags.collect::<Result<Vec<_>, _>>()?.join(","))
            }
            Self::Pointer => Err(format!(
                "Property \"{key}\" must be set through dedicated .._set_..() function"
            )),
        }
    }
}

fn choose(choices: &'static str, value: &str) -> Option<&'static str> {
    let matches = |choice: &&str| choice.split('|').any(|name| name.eq_ignore_ascii_case(value));
    choices.split([' ', ',']).find(matches)?.split('|').next()
}

/// As C's `strtol`: the prefix chooses the base, and whatever follows the digits is ignored.
fn leading_integer(text: &str) -> Option<i64> {
    let text = text.trim_start();
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (radix, rest) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', digit, ..] if digit.is_ascii_hexdigit() => (16, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let digits = rest.split(|c: char| !c.is_digit(radix)).next().filter(|it| !it.is_empty())?;
    let size = i64::from_str_radix(digits, radix).unwrap_or(i64::MAX);
    Some(if text.starts_with('-') { -size } else { size })
}

fn leading_float(text: &str) -> Option<f64> {
    let text = text.trim_start();
    (1..=text.len().min(64)).rev().find_map(|end| text.get(..end)?.parse().ok())
}
