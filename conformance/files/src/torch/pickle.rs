//! Reads a pickle as data. A call in it is recorded, never made.

use std::collections::HashMap;

use crate::{Problem, Result, limits};

/// An object's place in [`Pickle`]. Objects refer to each other by it, so sharing copies nothing.
pub(crate) type Id = usize;

#[derive(Debug, PartialEq)]
pub(crate) enum Object {
    None,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    /// Bytes, a set, or an integer beyond 64 bits: nothing that a state dict depends on.
    Other,
    /// A list or a tuple.
    Sequence(Vec<Id>),
    Dict(Vec<(Id, Id)>),
    /// A class or function, as `module.name`.
    Global(String),
    /// What calling `function` with the tuple `arguments` would give, and the state set on it.
    Call {
        function: Id,
        arguments: Id,
        state: Option<Id>,
    },
    /// A reference to data outside the pickle.
    Persistent(Id),
}

#[derive(Debug)]
pub(crate) struct Pickle {
    objects: Vec<Object>,
    pub(crate) root: Id,
    /// The attributes that were set on each dict, such as a state dict's `_metadata`.
    pub(super) attributes: HashMap<Id, Id>,
    /// The first global that is not allowed.
    pub(super) foreign: Option<Id>,
    /// The bytes that it took.
    pub(crate) len: usize,
}

impl std::ops::Index<Id> for Pickle {
    type Output = Object;

    fn index(&self, id: Id) -> &Object {
        &self.objects[id]
    }
}

impl Pickle {
    /// Reads the pickle at the start of `bytes`, and notes a global that is not `allowed`.
    pub(crate) fn parse(bytes: &[u8], allowed: fn(&str) -> bool) -> Result<Self, Problem> {
        let mut machine = Machine {
            bytes,
            allowed,
            position: 0,
            objects: Vec::new(),
            stack: Vec::new(),
            marks: Vec::new(),
            memo: HashMap::new(),
            attributes: HashMap::new(),
            foreign: None,
        };
        let root = machine.run();
        let Machine { objects, attributes, foreign, position: len, .. } = machine;
        match (root, foreign) {
            (Ok(root), foreign) => {
                Ok(Self { objects, root, attributes, foreign: foreign.map(|(id, _)| id), len })
            }
            // An unknown class may be built in ways that plain data never is.
            (Err(_), Some((_, name))) => Err(Problem::ForeignObject { name }),
            (Err(problem), None) => Err(problem),
        }
    }

    pub(crate) fn ids(&self) -> std::ops::Range<Id> {
        0..self.objects.len()
    }

    pub(crate) fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(items) = &self[id] { Some(items) } else { None }
    }

    pub(crate) fn entries(&self, id: Id) -> Option<&[(Id, Id)]> {
        if let Object::Dict(entries) = &self[id] { Some(entries) } else { None }
    }

    pub(crate) fn text(&self, id: Id) -> Option<&str> {
        if let Object::Text(text) = &self[id] { Some(text) } else { None }
    }

    pub(crate) fn global(&self, id: Id) -> Option<&str> {
        if let Object::Global(name) = &self[id] { Some(name) } else { None }
    }

    pub(crate) fn count(&self, id: Id) -> Option<usize> {
        if let Object::Integer(number) = self[id] { number.try_into().ok() } else { None }
    }

    /// The value under a string key of a dict.
    pub(crate) fn lookup(&self, dict: Id, key: &str) -> Option<Id> {
        Some(self.entries(dict)?.iter().find(|entry| self.text(entry.0) == Some(key))?.1)
    }
}

struct Machine<'a> {
    bytes: &'a [u8],
    allowed: fn(&str) -> bool,
    position: usize,
    objects: Vec<Object>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
    attributes: HashMap<Id, Id>,
    foreign: Option<(Id, String)>,
}

impl<'a> Machine<'a> {
    /// Runs up to STOP, and gives the saved object.
    fn run(&mut self) -> Result<Id, Problem> {
        for _ in 0..limits::PICKLE_STEPS {
            match self.take(1)?[0] {
                b'.' => return self.pop(),
                opcode => self.step(opcode)?,
            }
        }
        Err(Problem::over_limit("the number of pickle instructions", limits::PICKLE_STEPS))
    }

    fn refuse(&self, expected: &str, found: impl ToString) -> Problem {
        let (place, found) = (format!("byte {}", self.position), found.to_string());
        Problem::Syntax { language: "pickle", place, expected: expected.into(), found }
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8], Problem> {
        let Some(taken) = self.bytes[self.position..].get(..count) else {
            return Err(self.refuse(&format!("{count} more bytes"), "that it is truncated"));
        };
        self.position += count;
        Ok(taken)
    }

    fn unsigned(&mut self, width: usize) -> Result<usize, Problem> {
        let bytes = self.take(width)?.iter().rev();
        Ok(bytes.fold(0usize, |value, &byte| value.saturating_mul(256) | usize::from(byte)))
    }

    /// Bytes that follow their count, which is `width` bytes wide.
    fn counted(&mut self, width: usize) -> Result<&'a [u8], Problem> {
        let count = self.unsigned(width)?;
        self.take(count)
    }

    fn line(&mut self) -> Result<String, Problem> {
        let rest = &self.bytes[self.position..];
        let end = rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len());
        Ok(String::from_utf8_lossy(&self.take(end + 1)?[..end]).into_owned())
    }

    fn top(&self) -> Result<Id, Problem> {
        self.stack.last().copied().ok_or_else(|| self.refuse("an object", "an empty stack"))
    }

    fn pop(&mut self) -> Result<Id, Problem> {
        Ok(self.pop_many(1)?[0])
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>, Problem> {
        match self.stack.len().checked_sub(count) {
            Some(start) if start >= self.marks.last().copied().unwrap_or(0) => {
                Ok(self.stack.split_off(start))
            }
            _ => Err(self.refuse(&format!("{count} objects on the stack"), "fewer")),
        }
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>, Problem> {
        let start = self.marks.pop().ok_or_else(|| self.refuse("a mark", "none"))?;
        Ok(self.stack.split_off(start))
    }

    /// Runs one instruction of pickle protocols 2 to 5.
    fn step(&mut self, opcode: u8) -> Result<(), Problem> {
        match opcode {
            0x80 => drop(self.take(1)?),               // PROTO
            0x95 => drop(self.take(8)?),               // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'0' => drop(self.pop()?),                 // POP
            b'1' => drop(self.pop_to_mark()?),         // POP_MARK
            0x94 => self.remember(self.memo.len())?,   // MEMOIZE
            b'q' | b'r' => {
                // BINPUT, LONG_BINPUT
                let key = self.unsigned(if opcode == b'q' { 1 } else { 4 })?;
                self.remember(key)?;
            }
            b'h' | b'j' => {
                // BINGET, LONG_BINGET
                let key = self.unsigned(if opcode == b'h' { 1 } else { 4 })?;
                let id = self.memo.get(&key).ok_or_else(|| self.refuse("a known memo", key))?;
                self.stack.push(*id);
            }
            b'a' | b's' | b'b' | b'e' | b'u' | 0x90 => self.fill(opcode)?,
            _ => {
                let object = self.make(opcode)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Ok(())
    }

    fn remember(&mut self, key: usize) -> Result<(), Problem> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    /// The instructions that add to the object under their operands.
    fn fill(&mut self, opcode: u8) -> Result<(), Problem> {
        let items = match opcode {
            b'a' | b'b' => self.pop_many(1)?,
            b's' => self.pop_many(2)?,
            _ => self.pop_to_mark()?,
        };
        let target = self.top()?;
        match (opcode, &mut self.objects[target]) {
            // APPEND, APPENDS
            (b'a' | b'e', Object::Sequence(sequence)) => sequence.extend(items),
            // SETITEM, SETITEMS
            (b's' | b'u', Object::Dict(entries)) if items.len().is_multiple_of(2) => {
                entries.extend(items.chunks(2).map(|pair| (pair[0], pair[1])));
            }
            // BUILD
            (b'b', Object::Call { state, .. }) => *state = Some(items[0]),
            (b'b', Object::Dict(_)) => drop(self.attributes.insert(target, items[0])),
            // ADDITEMS fills a set. A tensor among such items is refused later, for having no name.
            (0x90, Object::Other) | (b'a' | b'e' | b's' | b'u', Object::Call { .. }) => {}
            _ => return Err(self.refuse("a container to add to", "another object")),
        }
        Ok(())
    }

    /// The instructions that push a new object.
    fn make(&mut self, opcode: u8) -> Result<Object, Problem> {
        Ok(match opcode {
            b'N' => Object::None,
            0x88 | 0x89 => Object::Bool(opcode == 0x88),
            b'K' => Object::Integer(self.unsigned(1)? as i64), // BININT1
            b'M' => Object::Integer(self.unsigned(2)? as i64), // BININT2
            b'J' => signed(self.take(4)?),                     // BININT
            0x8A => signed(self.counted(1)?),                  // LONG1
            0x8B => signed(self.counted(4)?),                  // LONG4
            b'G' => {
                // BINFLOAT
                let bits = self.take(8)?.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                Object::Float(f64::from_bits(bits))
            }
            0x8C | b'U' => text(self.counted(1)?), // SHORT_BINUNICODE, SHORT_BINSTRING
            b'X' | b'T' => text(self.counted(4)?), // BINUNICODE, BINSTRING
            b'C' => self.counted(1).map(|_| Object::Other)?, // SHORT_BINBYTES
            b'B' => self.counted(4).map(|_| Object::Other)?, // BINBYTES
            0x96 => self.counted(8).map(|_| Object::Other)?, // BYTEARRAY8
            0x8F => Object::Other,                 // EMPTY_SET
            0x91 => self.pop_to_mark().map(|_| Object::Other)?, // FROZENSET
            b')' | b']' => Object::Sequence(Vec::new()), // EMPTY_TUPLE, EMPTY_LIST
            0x85..=0x87 => Object::Sequence(self.pop_many(usize::from(opcode - 0x84))?), // TUPLEn
            b't' => Object::Sequence(self.pop_to_mark()?), // TUPLE
            b'}' => Object::Dict(Vec::new()),      // EMPTY_DICT
            b'Q' => Object::Persistent(self.pop()?), // BINPERSID
            b'c' => {
                // GLOBAL
                let name = format!("{}.{}", self.line()?, self.line()?);
                self.global(name)
            }
            0x93 => {
                // STACK_GLOBAL
                let parts = self.pop_many(2)?;
                match (&self.objects[parts[0]], &self.objects[parts[1]]) {
                    (Object::Text(module), Object::Text(name)) => {
                        self.global(format!("{module}.{name}"))
                    }
                    _ => return Err(self.refuse("a module and a name", "other objects")),
                }
            }
            b'R' | 0x81 => {
                // REDUCE, NEWOBJ
                let operands = self.pop_many(2)?;
                self.call(operands[0], operands[1])?
            }
            0x92 => {
                // NEWOBJ_EX
                let operands = self.pop_many(3)?;
                self.call(operands[0], operands[1])?
            }
            _ => {
                let expected = "an instruction that torch.save writes with protocol 2 or later";
                return Err(self.refuse(expected, format!("0x{opcode:02X}")));
            }
        })
    }

    fn global(&mut self, name: String) -> Object {
        if self.foreign.is_none() && !(self.allowed)(&name) {
            self.foreign = Some((self.objects.len(), name.clone()));
        }
        Object::Global(name)
    }

    fn call(&mut self, function: Id, arguments: Id) -> Result<Object, Problem> {
        let (Object::Global(name), Object::Sequence(items)) =
            (&self.objects[function], &self.objects[arguments])
        else {
            return Err(self.refuse("a global and a tuple of arguments", "other objects"));
        };
        match name.as_str() {
            "collections.OrderedDict" | "collections.Counter" => {}
            // Their entries follow, as those of a dict or a list do.
            "collections.defaultdict" => return Ok(Object::Dict(Vec::new())),
            "collections.deque" => return Ok(Object::Sequence(Vec::new())),
            _ => return Ok(Object::Call { function, arguments, state: None }),
        }
        // Python 2 passes the entries as a list of pairs, and a Counter passes a dict. Neither is
        // used again, so it is emptied, and cannot be made to fill any number of dicts.
        let Some(&given) = items.first() else { return Ok(Object::Dict(Vec::new())) };
        let pair = |objects: &[Object], id: Id| match &objects[id] {
            Object::Sequence(pair) if pair.len() == 2 => Some((pair[0], pair[1])),
            _ => None,
        };
        let entries = match std::mem::replace(&mut self.objects[given], Object::Other) {
            Object::Dict(entries) => Some(entries),
            Object::Sequence(pairs) => pairs.iter().map(|&id| pair(&self.objects, id)).collect(),
            _ => None,
        };
        entries.map(Object::Dict).ok_or_else(|| self.refuse("a dict's entries", "other objects"))
    }
}

/// A little-endian two's complement integer.
fn signed(bytes: &[u8]) -> Object {
    if bytes.len() > 8 {
        return Object::Other;
    }
    let sign = -i64::from(bytes.last().is_some_and(|&byte| byte >= 0x80));
    Object::Integer(bytes.iter().rev().fold(sign, |value, &byte| value << 8 | i64::from(byte)))
}

/// Python 2 strings may hold any bytes.
fn text(bytes: &[u8]) -> Object {
    str::from_utf8(bytes).map_or(Object::Other, |text| Object::Text(text.to_owned()))
}
