"""Review tables that the command and the report must read identically."""

from atriumseg.store.review import ReviewEntry

MASKS = {"007": "m1", "2024-03": "m2", "é": "m3"}
PLAIN = 'case,verdict,note,mask\n007,accept,"a; b, c",m1\n2024-03,reject,\'-2 mm,m2\né,,"1\n2",m3\n'
ENTRIES = {
    "007": ReviewEntry("accept", "a; b, c", "m1"),
    "2024-03": ReviewEntry("reject", "-2 mm", "m2"),
    "é": ReviewEntry("", "1\n2"),
}
SPREADSHEET_VARIANTS = [
    PLAIN,
    "\ufeff" + PLAIN.replace("\n", "\r\n"),
    PLAIN.replace(",", ";").replace("b; c", "b, c"),
    PLAIN.replace(",", "\t").replace("b\t c", "b, c"),
    PLAIN.replace("007", "7").replace("2024-03", "Mar-24").replace("é", "e\u0301"),
    PLAIN.replace("case,verdict,note", "Case ID, Verdict ,Notes").replace("acc", " Acc"),
    # Excel's "CSV UTF-8" in a European locale: a bare line feed in a cell, and changed names.
    '\ufeffcase;verdict;note;mask\r\n7;accept;"a; b, c";m1\r\nMrz 24;reject;\'-2 mm;m2\r\n'
    'é;;"1\n2";m3\r\n;;;\r\n',
    f",,,\n{PLAIN},,,\n\n",
]
# The text, its encoding, the expected problem and the expected entries.
INVALID_TABLES = [
    (PLAIN, "cp1252", "review.csv: is not CSV text in UTF-8", {}),
    ("007,accept,", "utf-8", "needs a row with the headings", {}),
    ('case,verdict,note\n7,accept,"open\né,reject,', "utf-8", "line 2 opens a quotation", {}),
    (
        "case,verdict,note\n7,maybe,hm",
        "utf-8",
        "line 2: the verdict is",
        {"007": ReviewEntry("", "hm")},
    ),
    ('case,verdict,note\n"7,accept,""a, b"""', "utf-8", "line 2: the cells are not", {}),
    ("case,verdict,note,mask;\n7,,,m1;accept", "utf-8", "line 2: the cells are not", {}),
    (PLAIN + "Jane Doe,accept,,m1", "utf-8", "line 6: names no case", ENTRIES),
    (
        PLAIN + "7,reject,no",
        "utf-8",
        "line 6: a case",
        ENTRIES | {"007": ReviewEntry("", "a; b, c\nno")},
    ),
    (
        "case,verdict,note\n7,,a, b",
        "utf-8",
        "line 2: there are more",
        {"007": ReviewEntry("", "a")},
    ),
]
