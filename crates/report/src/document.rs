//! A report before it has a format. All text in it is raw: whatever renders it does the escaping.

use hangdog_model::words;
use maud::Markup;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Good,
    Bad,
    Unsure,
}

/// A verdict in a word or two of hangdog's own.
#[derive(Clone, Debug)]
pub struct Badge {
    pub word: String,
    pub tone: Tone,
}

pub struct Document {
    /// `hangdog run`
    pub subject: String,
    pub badge: Badge,
    pub sentence: String,
    /// What the reader must know before trusting the rest, such as that the run was killed.
    pub cautions: Vec<String>,
    pub figures: Vec<Figure>,
    pub lead: Vec<Block>,
    pub sections: Vec<Section>,
}

/// One of the few numbers at the top.
pub struct Figure {
    pub label: &'static str,
    pub value: String,
    pub detail: String,
}

impl Figure {
    pub fn new(label: &'static str, value: impl Into<String>, detail: impl Into<String>) -> Figure {
        Figure { label, value: value.into(), detail: detail.into() }
    }
}

pub struct Section {
    pub title: String,
    pub badge: Option<Badge>,
    pub blocks: Vec<Block>,
}

impl Section {
    /// A section of these blocks, or `None` where there are none.
    pub fn of(title: impl Into<String>, blocks: impl IntoIterator<Item = Block>) -> Option<Section> {
        let blocks = Vec::from_iter(blocks);
        (!blocks.is_empty()).then(|| Section { title: title.into(), badge: None, blocks })
    }
}

pub enum Block {
    Text(String),
    Remark {
        label: &'static str,
        text: String,
    },
    Facts(Vec<(String, Cell)>),
    Table(Table),
    Command {
        label: &'static str,
        text: String,
    },
    Output {
        title: &'static str,
        lines: Vec<String>,
    },
    /// Only a page shows `picture`. Other formats show `as_text`, unless it is empty.
    Picture {
        title: String,
        caption: String,
        picture: Markup,
        as_text: String,
    },
    Folded {
        title: String,
        block: Box<Block>,
    },
}

impl Block {
    pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<Cell>)>) -> Option<Block> {
        let known = Vec::from_iter(facts.into_iter().filter_map(|(name, cell)| Some((name.to_owned(), cell?))));
        (!known.is_empty()).then_some(Block::Facts(known))
    }

    pub fn table(
        title: impl Into<String>,
        columns: &[&'static str],
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Option<Block> {
        let mut rows = rows.into_iter();
        let kept = Vec::from_iter(rows.by_ref().take(Table::MOST_ROWS));
        let is_used = |column: &usize| kept.iter().any(|row| !row[*column].text().is_empty());
        let used = Vec::from_iter((0..columns.len()).filter(is_used));
        (!kept.is_empty()).then(|| {
            Block::Table(Table {
                title: title.into(),
                columns: used.iter().map(|&column| columns[column]).collect(),
                rows: kept.iter().map(|row| used.iter().map(|&column| row[column].clone()).collect()).collect(),
                left_out: rows.count(),
            })
        })
    }

    pub fn picture(title: impl Into<String>, caption: impl Into<String>, picture: Markup) -> Block {
        Block::Picture { title: title.into(), caption: caption.into(), picture, as_text: String::new() }
    }

    pub fn remarks<'a>(
        label: &'static str,
        texts: impl IntoIterator<Item = &'a String>,
    ) -> impl Iterator<Item = Block> {
        texts.into_iter().take(20).map(move |text| Block::Remark { label, text: text.clone() })
    }

    pub fn folded(self, title: impl Into<String>) -> Block {
        Block::Folded { title: title.into(), block: Box::new(self) }
    }
}

/// It has no column that is empty throughout.
pub struct Table {
    pub title: String,
    pub columns: Vec<&'static str>,
    pub rows: Vec<Vec<Cell>>,
    pub left_out: usize,
}

impl Table {
    const MOST_ROWS: usize = 500;

    pub fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().any(|row| matches!(row[column], Cell::Number(_)))
    }
}

#[derive(Clone)]
pub enum Cell {
    Text(String),
    /// A name, a path or other text of the user's.
    Code(String),
    Number(String),
    Badge(Badge),
    /// Beside its text a page draws `value` as a bar or, with an `interval`, as a point in it. All are from 0 to 1.
    Meter {
        text: String,
        value: f64,
        interval: Option<(f64, f64)>,
    },
}

impl Cell {
    const LONGEST: usize = 600;

    pub fn text(&self) -> String {
        let (Cell::Text(text)
        | Cell::Code(text)
        | Cell::Number(text)
        | Cell::Meter { text, .. }
        | Cell::Badge(Badge { word: text, .. })) = self;
        words::clipped(&crate::wording::plain(text), Cell::LONGEST)
    }

    pub fn prose(text: impl ToString) -> Cell {
        Cell::Text(text.to_string())
    }

    pub fn code(text: impl ToString) -> Cell {
        Cell::Code(text.to_string())
    }

    pub fn number(number: impl ToString) -> Cell {
        Cell::Number(number.to_string())
    }

    pub fn fraction(part: u64, whole: u64) -> Cell {
        Cell::Number(format!("{part} of {whole}"))
    }

    pub fn or_empty(cell: Option<Cell>) -> Cell {
        cell.unwrap_or(Cell::Text(String::new()))
    }
}
