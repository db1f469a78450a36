//! A parsed schema as a table of types that refer to each other by index, so that walking a record
//! looks up no name.

use std::collections::BTreeMap;
use std::ops::Index;

use apache_avro::Schema;
use apache_avro::schema::{
    DecimalSchema, FixedSchema, InnerDecimalSchema, RecordField, SchemaKind, UuidSchema,
};
use milena::{Error, Result};
use serde_json::Value;

use super::parse::{DEFAULT, Role, parse, unescape};
use crate::references::Resolved;

pub(super) type TypeId = usize;

pub(super) struct Types {
    types: Vec<Type>,
    root: TypeId,
}

pub(super) struct Type {
    pub(super) shape: Shape,
    pub(super) logical: Option<Logical>,
    /// Whether it is a record that `apache-avro` has made up for the one field of an enum's variant.
    pub(super) wraps_a_variant: bool,
    /// The full name of a record, enum or fixed.
    name: Option<String>,
    /// Its name and aliases, without their namespaces.
    short_names: Vec<String>,
}

pub(super) enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum { symbols: Vec<String>, default: Option<String> },
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<Field>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Logical {
    Decimal { precision: usize, scale: usize },
    Uuid,
    Other(SchemaKind),
}

pub(super) struct Field {
    pub(super) name: String,
    pub(super) aliases: Vec<String>,
    pub(super) default: Option<Value>,
    pub(super) id: TypeId,
}

impl Types {
    pub(super) fn parse(schema: &Resolved, role: Role) -> Result<Self> {
        let (mut types, mut names) = (Self { types: Vec::new(), root: 0 }, BTreeMap::new());
        for schema in parse(schema, role)? {
            types.root = types.add(&schema, &mut names)?;
        }
        Ok(types)
    }

    pub(super) fn root(&self) -> TypeId {
        self.root
    }

    pub(super) fn root_name(&self) -> Option<String> {
        self[self.root].name.clone()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Type> {
        self.types.iter()
    }

    /// The one branch of a union that is not null, if it has just one.
    pub(super) fn only_value_of(&self, branches: &[TypeId]) -> Option<TypeId> {
        let mut values = branches.iter().filter(|&&id| !matches!(self[id].shape, Shape::Null));
        values.next().filter(|_| values.next().is_none()).copied()
    }

    fn add(&mut self, schema: &Schema, names: &mut BTreeMap<String, TypeId>) -> Result<TypeId> {
        if let Schema::Ref { name } = schema {
            let unknown = || Error::schema(format!("it does not define the type {name}"));
            return names.get(name.as_ref()).copied().ok_or_else(unknown);
        }
        // A record may refer to itself, so it has its place before its fields are read.
        let id = self.types.len();
        let (name, aliases) = match fixed_of(schema) {
            Some(fixed) => (Some(&fixed.name), fixed.aliases.as_ref()),
            None => (schema.name(), schema.aliases()),
        };
        let short_names = (name.map(|name| name.name()).into_iter())
            .chain(aliases.into_iter().flatten().map(|alias| alias.name()))
            .map(unescape)
            .collect();
        names.extend(name.map(|name| (name.to_string(), id)));
        let name = name.map(|name| unescape(name.as_ref()));
        let wraps_a_variant = (schema.custom_attributes())
            .is_some_and(|all| all.contains_key("org.apache.avro.rust.union_of_records"));
        let logical = logical_of(schema);
        self.types.push(Type { shape: Shape::Null, logical, wraps_a_variant, name, short_names });
        self.types[id].shape = self.shape_of(schema, names)?;
        Ok(id)
    }

    fn shape_of(&mut self, schema: &Schema, names: &mut BTreeMap<String, TypeId>) -> Result<Shape> {
        if let Some(fixed) = fixed_of(schema) {
            return Ok(Shape::Fixed(fixed.size));
        }
        Ok(match schema {
            Schema::Null => Shape::Null,
            Schema::Boolean => Shape::Boolean,
            Schema::Int | Schema::Date | Schema::TimeMillis => Shape::Int,
            Schema::Long
            | Schema::TimeMicros
            | Schema::TimestampMillis
            | Schema::TimestampMicros
            | Schema::TimestampNanos
            | Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => Shape::Long,
            Schema::Float => Shape::Float,
            Schema::Double => Shape::Double,
            Schema::String | Schema::Uuid(UuidSchema::String) => Shape::String,
            Schema::Bytes | Schema::BigDecimal | Schema::Decimal(_) | Schema::Uuid(_) => {
                Shape::Bytes
            }
            Schema::Enum(it) => Shape::Enum {
                symbols: it.symbols.iter().map(|it| unescape(it)).collect(),
                default: it.attributes.get(DEFAULT).and_then(Value::as_str).map(str::to_owned),
            },
            Schema::Array(array) => Shape::Array(self.add(&array.items, names)?),
            Schema::Map(map) => Shape::Map(self.add(&map.types, names)?),
            Schema::Union(union) => Shape::Union(
                union.variants().iter().map(|it| self.add(it, names)).collect::<Result<_>>()?,
            ),
            Schema::Record(record) => {
                let field = |it: &RecordField| {
                    let (name, aliases) =
                        (unescape(&it.name), it.aliases.iter().map(|it| unescape(it)).collect());
                    Ok(Field {
                        name,
                        aliases,
                        default: it.custom_attributes.get(DEFAULT).cloned(),
                        id: self.add(&it.schema, names)?,
                    })
                };
                Shape::Record(record.fields.iter().map(field).collect::<Result<_>>()?)
            }
            Schema::Fixed(_) | Schema::Duration(_) | Schema::Ref { .. } => {
                unreachable!("these have been dealt with above, or by the caller")
            }
        })
    }
}

impl Index<TypeId> for Types {
    type Output = Type;

    #[inline]
    fn index(&self, id: TypeId) -> &Type {
        &self.types[id]
    }
}

impl Type {
    /// What Avro's JSON calls it as the branch of a union.
    pub(super) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(match self.shape {
            Shape::Null => "null",
            Shape::Boolean => "boolean",
            Shape::Int => "int",
            Shape::Long => "long",
            Shape::Float => "float",
            Shape::Double => "double",
            Shape::Bytes => "bytes",
            Shape::String => "string",
            Shape::Array(_) => "array",
            Shape::Map(_) => "map",
            _ => "union",
        })
    }

    /// Its name, with its logical type.
    pub(super) fn describe(&self) -> String {
        match self.logical {
            None => self.name().to_owned(),
            Some(Logical::Decimal { scale, .. }) => format!("a decimal of scale {scale}"),
            Some(Logical::Uuid) => format!("{} (uuid)", self.name()),
            Some(Logical::Other(kind)) => format!("{} ({kind:?})", self.name()),
        }
    }

    /// Whether that is its name, with or without its namespace, or an alias.
    pub(super) fn is_called(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name) || self.short_names.iter().any(|it| it == name)
    }

    /// Whether an enum's variant is named after it, as `Long` or `Order` is.
    pub(super) fn is_variant(&self, variant: &str) -> bool {
        self.is_called(variant) || self.name.is_none() && self.name().eq_ignore_ascii_case(variant)
    }

    /// `apache-avro` writes an integer that Avro has no type for as a fixed of this name.
    pub(super) fn is_wide_integer(&self, rust_type: &str) -> bool {
        self.name().strip_prefix("org.apache.avro.rust.") == Some(rust_type)
    }

    /// Whether this type of a reader has the name of that of a writer, or an alias for it.
    pub(super) fn answers_to(&self, written: &Type) -> bool {
        written.short_names.first().is_none_or(|name| self.short_names.contains(name))
    }
}

fn fixed_of(schema: &Schema) -> Option<&FixedSchema> {
    match schema {
        Schema::Fixed(fixed)
        | Schema::Duration(fixed)
        | Schema::Uuid(UuidSchema::Fixed(fixed))
        | Schema::Decimal(DecimalSchema { inner: InnerDecimalSchema::Fixed(fixed), .. }) => {
            Some(fixed)
        }
        _ => None,
    }
}

fn logical_of(schema: &Schema) -> Option<Logical> {
    match schema {
        Schema::Decimal(it) => {
            Some(Logical::Decimal { precision: it.precision.get(), scale: it.scale })
        }
        Schema::Uuid(_) => Some(Logical::Uuid),
        Schema::Array(_) | Schema::Map(_) | Schema::Union(_) => None,
        Schema::Record(_) | Schema::Enum(_) | Schema::Fixed(_) => None,
        other => Some(SchemaKind::from(other)).filter(|it| !it.is_primitive()).map(Logical::Other),
    }
}
