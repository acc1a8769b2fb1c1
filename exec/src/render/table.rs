//! Columns of text, aligned for a terminal or marked up as Markdown or HTML.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::{escape, escape_html, escape_markdown};

const GAP: &str = "  ";

/// A table whose cells are escaped as they are added. `Display` gives the aligned form.
#[derive(Debug, Default)]
pub struct Table {
    titles: Vec<String>,
    right_aligned: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with these column titles. A leading `>` aligns the column to the right.
    /// For labels and values without titles, use `Table::default()`.
    pub fn new(titles: &[&str]) -> Self {
        Self {
            titles: titles.iter().map(|title| escape(title.trim_start_matches('>').trim_start())).collect(),
            right_aligned: titles.iter().map(|title| title.starts_with('>')).collect(),
            rows: Vec::new(),
        }
    }

    /// Adds a row.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| escape(cell.as_ref())).collect());
    }

    /// The table in Markdown.
    pub fn markdown(&self) -> String {
        let line = |cell: &dyn Fn(usize) -> String| {
            format!("| {} |\n", (0..self.columns()).map(cell).collect::<Vec<_>>().join(" | "))
        };
        let cells = |row: &Vec<String>| line(&|column| escape_markdown(row.get(column).map_or("", String::as_str)));
        let rule = line(&|column| if self.is_right_aligned(column) { "--:" } else { "---" }.into());
        [cells(&self.titles), rule].into_iter().chain(self.rows.iter().map(cells)).collect()
    }

    /// The table in HTML.
    pub fn html(&self) -> String {
        let line = |tag: &str, row: &Vec<String>| {
            let class = |column| if self.is_right_aligned(column) { " class=\"right\"" } else { "" };
            let cell =
                |(column, text): (usize, &String)| format!("<{tag}{}>{}</{tag}>", class(column), escape_html(text));
            format!("<tr>{}</tr>\n", row.iter().enumerate().map(cell).collect::<String>())
        };
        let rows: String = self.rows.iter().map(|row| line("td", row)).collect();
        format!("<table>\n<thead>{}</thead>\n<tbody>\n{rows}</tbody>\n</table>\n", line("th", &self.titles))
    }

    /// The aligned form, with the columns that do not fit in `width` in further blocks. Each repeats the first column.
    pub fn fitted(&self, width: usize) -> String {
        let mut blocks: Vec<Vec<usize>> = Vec::new();
        let mut used = 0;
        for column in 1..self.columns() {
            let needed = GAP.len() + self.width(column);
            if blocks.is_empty() || used + needed > width {
                blocks.push(vec![0]);
                used = self.width(0);
            }
            blocks.last_mut().into_iter().for_each(|block| block.push(column));
            used += needed;
        }
        if blocks.len() < 2 {
            return self.to_string();
        }
        blocks.iter().map(|columns| self.only(columns).to_string()).collect::<Vec<_>>().join("\n")
    }

    fn only(&self, columns: &[usize]) -> Self {
        let pick = |row: &Vec<String>| columns.iter().filter_map(|&column| row.get(column).cloned()).collect();
        Self {
            titles: pick(&self.titles),
            right_aligned: columns.iter().map(|&column| self.is_right_aligned(column)).collect(),
            rows: self.rows.iter().map(pick).collect(),
        }
    }

    /// One huge cell overflows its column rather than padding every row to match.
    fn width(&self, column: usize) -> usize {
        const MAX_WIDTH: usize = 100;
        self.lines().filter_map(|row| row.get(column)).map(|cell| cell.width()).max().unwrap_or(0).min(MAX_WIDTH)
    }

    /// Replaces text in every cell. Both are escaped already.
    pub fn replace(&mut self, from: &str, to: &str) {
        self.rows.iter_mut().flatten().for_each(|cell| *cell = cell.replace(from, to));
    }

    fn lines(&self) -> impl Iterator<Item = &Vec<String>> {
        Some(&self.titles).filter(|titles| !titles.is_empty()).into_iter().chain(&self.rows)
    }

    fn columns(&self) -> usize {
        self.lines().map(Vec::len).max().unwrap_or(0)
    }

    fn is_right_aligned(&self, column: usize) -> bool {
        self.right_aligned.get(column) == Some(&true)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: Vec<_> = (0..self.columns()).map(|column| self.width(column)).collect();
        for row in self.lines() {
            let cells = row.iter().enumerate().map(|(column, cell)| {
                let padding = " ".repeat(widths[column].saturating_sub(cell.width()));
                if self.is_right_aligned(column) { padding + cell } else { format!("{cell}{padding}") }
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join(GAP).trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_align_by_display_width_and_cells_stay_text() {
        let mut table = super::Table::new(&["Name", ">Size"]);
        table.row(["日本語", "1"]);
        table.row(["a|\n", "12345"]);
        assert_eq!(table.to_string(), "Name     Size\n日本語      1\na|\\n    12345\n");
        assert_eq!(table.markdown(), "| Name | Size |\n| --- | --: |\n| 日本語 | 1 |\n| a\\|\\\\n | 12345 |\n");
    }
}
