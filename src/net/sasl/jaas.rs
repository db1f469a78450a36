//! Java's login module line: `a.b.Module required name="value" other='value';`.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use crate::config::Secret;
use crate::error::{Error, Result};

#[derive(Default)]
pub(super) struct Jaas {
    /// The class, without its package.
    pub(super) module: Option<String>,
    /// Whatever uses an option takes it out.
    pub(super) options: BTreeMap<String, Secret>,
}

impl Jaas {
    /// The error quotes nothing, since any part of a broken line may be the password.
    pub(super) fn parse(line: &str) -> Result<Self> {
        Self::read(&mut Words(line.chars().peekable())).ok_or_else(|| {
            Error::config("sasl.jaas.config is malformed")
                .advise(r#"expected one module, as in: Class required name="value" other="value";"#)
        })
    }

    fn read(words: &mut Words<'_>) -> Option<Self> {
        let module = words.word()?.rsplit('.').next().map(str::to_owned);
        let flag = words.word()?.to_ascii_lowercase();
        ["required", "requisite", "sufficient", "optional"].contains(&&*flag).then_some(())?;
        let mut options = BTreeMap::new();
        while !words.eat(';') && words.peek().is_some() {
            let name = words.word()?;
            words.eat('=').then_some(())?;
            options.insert(name, Secret::new(words.value()?));
        }
        words.peek().is_none().then_some(Self { module, options })
    }
}

struct Words<'a>(Peekable<Chars<'a>>);

impl Words<'_> {
    fn peek(&mut self) -> Option<char> {
        while self.0.next_if(|c| c.is_whitespace()).is_some() {}
        self.0.peek().copied()
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.peek() == Some(wanted) && self.0.next().is_some()
    }

    fn word(&mut self) -> Option<String> {
        self.peek()?;
        let is_part = |c: &char| !c.is_whitespace() && !"=;\"'".contains(*c);
        let word: String = std::iter::from_fn(|| self.0.next_if(is_part)).collect();
        Some(word).filter(|word| !word.is_empty())
    }

    fn value(&mut self) -> Option<String> {
        let Some(quote) = ['"', '\''].into_iter().find(|&quote| self.eat(quote)) else {
            // A word processor's quotes would become part of the password.
            return self.word().filter(|word| !word.starts_with(['“', '‘']));
        };
        let mut value = String::new();
        loop {
            value.push(match self.0.next()? {
                // If more text follows the closing quote directly, the value had an unescaped quote
                // in it, and is refused.
                c if c == quote => {
                    let ends = self.0.peek().is_none_or(|&c| c == ';' || c.is_whitespace());
                    return ends.then_some(value);
                }
                '\\' => match self.0.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    c => c,
                },
                c => c,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_what_is_inside_their_quotes() {
        let jaas = Jaas::parse(
            r#"a.b.PlainLoginModule REQUIRED username = '$ConnectionString'
               password="Endpoint=sb://x/;Key=a\"b\\ =" tokenauth=true ; "#,
        )
        .unwrap();
        assert_eq!(jaas.module.as_deref(), Some("PlainLoginModule"));
        assert_eq!(jaas.options["username"].expose(), "$ConnectionString");
        assert_eq!(jaas.options["password"].expose(), r#"Endpoint=sb://x/;Key=a"b\ ="#);
        assert_eq!(jaas.options["tokenauth"].expose(), "true");
    }

    #[test]
    fn a_broken_line_is_refused_without_being_quoted() {
        for line in [
            "hunter2",
            "M required password=“hunter2”;",
            "M password=\"hunter2\";",
            "M required password=\"hunter2;",
            "M required password \"hunter2\";",
            "M required password=\"a\"hunter2\";",
            "M required password=\"a\"hunter2=b;",
            "M required a=\"b\"; N required password=\"hunter2\";",
        ] {
            assert!(!Jaas::parse(line).err().unwrap().to_string().contains("hunter2"), "{line}");
        }
    }
}
