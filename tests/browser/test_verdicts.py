"""Verdicts pass from the browser through review.csv to the next run and its report."""

import csv
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from atriumseg.app import cli
from atriumseg.report.page import write_report
from atriumseg.store.summary import write_summary
from helpers import read_image, read_result_json, read_table, write_image
from pages import (
    WIDTHS,
    click_element,
    download_file,
    get_text,
    get_texts,
    open_monitored_page,
    open_report,
    press_keys,
    reload_page,
    wait_until_rendered,
    write_sphere_cases,
)
from review_tables import ENTRIES, INVALID_TABLES, MASKS, SPREADSHEET_VARIANTS

MARKUP, FORMULA = "<img src=x onerror=alert(1)><script>alert(2) #50%", "=cmd|' -C calc'!A0"
NOTE = '=1+1, "axe"; </script><img src=x onerror=alert(3)> é心\nsecond line'
NAMES = ["unreadable", MARKUP, FORMULA, "plain"]
# Playwright can't operate the native picker. This one returns a handle of the real directory
# `window.pickedPath`, or is cancelled if that is unset.
DIRECTORY_PICKER_JS = """window.showDirectoryPicker = async () => {
  const access = async (name, ...data) => {
    const result = await accessFile(`${pickedPath}/${name}`, ...data);
    if (!result) throw new DOMException("", "NotFoundError");
    return new File([Uint8Array.from(result.text, (c) => c.charCodeAt(0))], name, result);
  };
  const createWritable = async (name) => {
    if (window.isFileLocked) throw new DOMException("", "NoModificationAllowedError");
    return { write: async (blob) => access(name, (await blob.bytes()).toHex()), close() {} };
  };
  if (!window.pickedPath) throw new DOMException("", "AbortError");
  return {
    name: pickedPath.split("/").at(-1),
    getFileHandle: async (name) =>
      ({ getFile: () => access(name), createWritable: () => createWritable(name) }),
  };
};"""


def access_file(file_name, hex_content=None):
    path = Path(file_name)
    if hex_content is not None:
        path.write_bytes(bytes.fromhex(hex_content))
    if not path.is_file():
        return None
    return {
        "text": path.read_bytes().decode("latin-1"),
        "lastModified": path.stat().st_mtime_ns // 10**6,
    }


@pytest.fixture(scope="module")
def shared_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("verdicts")
    output_directory = write_sphere_cases(directory, {MARKUP: 18, FORMULA: 20, "plain": 16})
    (directory / "unreadable.nrrd").write_text("damaged")
    with pytest.raises(SystemExit, match="1"):
        cli.main(["surface", f"{directory}/unreadable.nrrd", "-o", str(output_directory)])
    return output_directory


@pytest.fixture
def output_directory(shared_output, tmp_path):
    return shutil.copytree(shared_output, tmp_path / "out")


@pytest.fixture(scope="module")
def page(browser):
    with open_monitored_page(browser) as page:
        page.expose_function("accessFile", access_file)
        page.add_init_script(DIRECTORY_PICKER_JS)
        yield page


def list_visible_cases(page):
    return get_texts(page, "tbody:not([hidden]) .name")


def read_verdicts(page):
    return dict(
        zip(get_texts(page, ".name"), get_texts(page, "#rows td:nth-child(3)"), strict=True)
    )


@pytest.fixture
def save_review(page, downloads):
    """Download the table, and move it into an output directory."""

    def save(output_directory):
        shutil.move(
            download_file(page, "#save", downloads, "review.csv"), output_directory / "review.csv"
        )

    return save


def test_formula_is_escaped_in_table(shared_output):
    assert set(read_table(shared_output / "results.csv")) == {
        MARKUP,
        f"'{FORMULA}",
        "plain",
        "unreadable",
    }


def test_failures_sort_first_and_names_are_escaped(page, shared_output):
    open_report(page, shared_output)
    assert (list_visible_cases(page), get_text(page, "#title")) == (NAMES, MARKUP)
    (message,) = read_result_json(shared_output / "unreadable")["messages"]
    assert get_text(page, ".messages") == message
    page.click("#by-volume_ml")
    assert list_visible_cases(page) == ["plain", MARKUP, FORMULA, "unreadable"]
    page.click("#by-volume_ml")
    assert list_visible_cases(page) == [FORMULA, MARKUP, "plain", "unreadable"]
    click_element(page, "tbody:last-child .status")
    assert get_text(page, "#placeholder") == "This case has no mask."
    assert page.locator(".panel:visible").count() == 0
    page.click("#reset-sort")
    assert list_visible_cases(page) == NAMES


@pytest.mark.parametrize("width", WIDTHS)
def test_review_survives_reload_and_reaches_next_run(page, output_directory, save_review, width):
    open_report(page, output_directory, width)
    press_keys(page, "a", "n")
    page.keyboard.type("a\nx")  # none of these is a shortcut in a note
    assert page.input_value("#note") == "a\nx"
    page.fill("#note", NOTE)
    press_keys(page, "Escape")
    assert page.evaluate("document.activeElement.id") == ""
    click_element(page, "#reject")
    expected = dict(zip(NAMES, ("", "accept", "reject", ""), strict=True))
    page.click("#by-volume_ml")
    reload_page(page)
    assert (read_verdicts(page), get_text(page, "#title"), list_visible_cases(page)[0]) == (
        expected,
        "plain",
        "plain",
    )
    assert get_texts(page, "#progress, #unsaved") == ["2 of 4 reviewed", "2 not saved"]
    save_review(output_directory)
    assert get_text(page, "#unsaved") == ""
    with (output_directory / "review.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [f"'{FORMULA}", "reject", f"'{NOTE}"] in [row[:3] for row in csv.reader(file)]
    write_summary(output_directory)
    row = read_table(output_directory / "results.csv")[f"'{FORMULA}"]
    assert (row["verdict"], row["note"]) == ("reject", f"'{NOTE}")
    open_report(page, output_directory, width)
    assert (read_verdicts(page), get_texts(page, ".note")[2], get_text(page, "#unsaved")) == (
        expected,
        NOTE,
        "",
    )
    page.select_option("#verdict", "open")
    assert list_visible_cases(page) == ["unreadable", "plain"]
    page.select_option("#status", "check")
    assert (list_visible_cases(page), get_text(page, "#title")) == (["plain"], "plain")


def test_case_links_work_and_navigation_wraps_to_unreviewed_case(page, shared_output):
    open_report(page, shared_output)
    link = page.get_attribute("#title", "href")
    open_report(page, shared_output, link="#case=plain")
    press_keys(page, "x")
    assert get_text(page, "#title") == "unreadable"
    open_report(page, shared_output, link=link, clear_storage=False)
    assert get_text(page, "#title") == MARKUP
    open_report(page, shared_output, link="#case=absent", clear_storage=False)
    assert page.is_visible("#unknown-case")
    click_element(page, "tbody:last-child a")
    press_keys(page, "u")
    assert (get_text(page, "#title"), get_text(page, "#progress")) == ("plain", "0 of 4 reviewed")


def test_output_directories_share_no_verdict(page, shared_output, output_directory):
    open_report(page, shared_output)
    press_keys(page, "a")
    open_report(page, output_directory, clear_storage=False)
    assert get_text(page, "#progress") == "0 of 4 reviewed"
    open_report(page, shared_output, clear_storage=False)
    assert get_text(page, "#progress") == "1 of 4 reviewed"


def test_browser_verdict_is_outdated_by_mask_change(page, output_directory, command):
    open_report(page, output_directory, link="#case=plain")
    press_keys(page, "a")
    mask, affine = read_image(output_directory / "plain/mask.nrrd")
    mask[:8] = 0
    command(
        "surface",
        write_image(output_directory / "plain/mask.nrrd", mask, affine),
        "-o",
        output_directory,
    )
    open_report(page, output_directory, link="#case=plain", clear_storage=False)
    page.fill("#note", "a note does not renew the verdict")
    assert read_verdicts(page)["plain"] == "accept, out of date"
    assert "the mask has changed" in get_text(page, "#entry-notices")
    click_element(page, "#accept")
    assert read_verdicts(page)["plain"] == "accept"


def test_conflicting_browser_and_file_entries_are_both_kept(page, output_directory, save_review):
    open_report(page, output_directory, link="#case=plain")
    page.fill("#note", "saved")
    save_review(output_directory)
    page.fill("#note", "typed since")
    write_summary(output_directory)
    open_report(page, output_directory, clear_storage=False)
    assert (page.input_value("#note"), get_text(page, "#unsaved")) == ("typed since", "1 not saved")
    (output_directory / "review.csv").write_text(
        "case;verdict;note\nplain;reject;from a colleague\nwho;accept;"
    )
    write_summary(output_directory)
    open_report(page, output_directory, clear_storage=False)
    assert (page.input_value("#note"), read_verdicts(page)["plain"]) == (
        "from a colleague",
        "reject",
    )
    assert "line 3:" in get_text(page, "#notices")
    assert get_texts(page, "#conflicts a") == ["plain"]
    page.get_by_role("button", name="Restore", exact=True).click()
    assert page.input_value("#note") == "typed since"
    assert "reject, from a colleague" in get_text(page, "#entry-notices")


def test_storage_failure_is_reported_and_export_works(page, output_directory, save_review):
    open_report(page, output_directory, link="#case=plain")
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    press_keys(page, "x")
    assert page.is_visible("#no-storage")
    save_review(output_directory)
    assert read_table(output_directory / "review.csv")["plain"]["verdict"] == "reject"


def list_verdicts(page):
    """Return the verdicts of the three cases that have a mask."""
    verdicts = read_verdicts(page)
    return [verdicts[name] for name in NAMES[1:]]


def read_saved_verdicts(output_directory):
    with (output_directory / "review.csv").open(encoding="utf-8-sig", newline="") as file:
        return [row["verdict"] for row in csv.DictReader(file)][1:]


def edit_review(output_directory, old_text, new_text):
    content = (output_directory / "review.csv").read_bytes().decode()
    assert old_text in content
    (output_directory / "review.csv").write_bytes(content.replace(old_text, new_text).encode())


def load_review(page, content):
    page.evaluate("setNotice('saved')")
    file = {"name": "review (1).csv", "mimeType": "text/csv", "buffer": content}
    page.set_input_files("#load-file", file)
    page.wait_for_selector("#saved", state="attached")


def save_in_place(page, directory):
    page.evaluate("path => { window.pickedPath = path; }", directory.as_posix())
    page.click("#save")


def wait_until_saved(page):
    page.wait_for_selector("#sync-status:has-text('autosaved')")


def test_double_click_and_held_enter_give_one_verdict(browser, page, shared_output):
    open_report(page, shared_output)
    click_element(page, "#accept")
    if browser.browser_type.name == "chromium":
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
    else:  # Playwright sends Firefox no click count
        page.dispatch_event("#accept", "click", {"detail": 2})
    assert list_verdicts(page) == ["accept", "", ""]
    for _ in range(2):
        page.keyboard.down("Enter")
        wait_until_rendered(page)
    page.keyboard.up("Enter")
    assert list_verdicts(page) == ["accept", "accept", ""]


def test_undo_reverts_last_verdict_and_selects_its_case(page, shared_output):
    open_report(page, shared_output)
    for key in ("a", "a", "ArrowUp", "ArrowUp", "x", "u"):
        press_keys(page, key)
    assert (list_verdicts(page), get_text(page, "#title")) == (["accept", "accept", ""], MARKUP)
    press_keys(page, "Delete")
    assert list_verdicts(page) == ["", "accept", ""]
    for expected in (["accept", "accept", ""], ["accept", "", ""], [""] * 3, [""] * 3):
        press_keys(page, "u")
        assert list_verdicts(page) == expected


def test_hidden_or_maskless_case_cannot_be_accepted(page, output_directory):
    (output_directory / "review.csv").write_text("case,verdict\nunreadable,accept")
    write_summary(output_directory)
    assert (
        read_table(output_directory / "results.csv")["unreadable"]["verdict"]
        == "accept (out of date)"
    )
    open_report(page, output_directory, link="#case=unreadable")
    assert read_verdicts(page)["unreadable"] == "accept, out of date"
    press_keys(page, "Delete", "a")
    assert (read_verdicts(page)["unreadable"], get_text(page, "#title")) == ("", "unreadable")
    press_keys(page, "x")
    page.select_option("#verdict", "accept")
    press_keys(page, "a", "x")
    assert get_text(page, "#placeholder") == "No case matches the filters."
    assert list(read_verdicts(page).values()) == ["reject", "", "", ""]


def test_menus_and_sliders_release_shortcut_keys(page, shared_output):
    open_report(page, shared_output)
    page.click("#verdict")
    page.keyboard.press("Escape")
    press_keys(page, "a")
    assert (page.input_value("#verdict"), list_verdicts(page)) == ("", ["accept", "", ""])
    click_element(page, "#window")
    before = page.input_value("#window"), get_text(page, "#axial output")
    press_keys(page, "ArrowRight")
    assert page.input_value("#window") == before[0]
    assert get_text(page, "#axial output") != before[1]
    page.focus("#window")
    press_keys(page, "Tab", "ArrowRight")
    assert page.input_value("#level") == "129"


def test_verdicts_survive_moving_the_directory(page, output_directory, save_review):
    open_report(page, output_directory)
    press_keys(page, "a")
    save_review(output_directory)
    press_keys(page, "x")
    moved_directory = output_directory.rename(output_directory.with_name("José's résultats #2"))
    open_report(page, moved_directory, link="#case=plain", clear_storage=False)
    assert list_verdicts(page) == ["accept", "", ""]
    page.click("#recoverable button:text('Restore')")
    press_keys(page, "a")
    save_review(moved_directory)
    assert read_saved_verdicts(moved_directory) == ["accept", "reject", "accept"]
    reload_page(page)
    assert get_texts(page, "#notices > p") == []


def test_verdict_changed_back_after_saving_is_unsaved(page, output_directory, save_review):
    (output_directory / "review.csv").write_text("case,verdict\nplain,accept")
    write_summary(output_directory)
    open_report(page, output_directory, link="#case=plain")
    assert get_text(page, "#sync-status").startswith("Same as review.csv of")
    press_keys(page, "x")
    save_review(output_directory)
    assert get_text(page, "#sync-status").startswith("1 not yet seen")
    press_keys(page, "u")
    assert get_texts(page, "#unsaved, #sync-status") == ["1 not saved", ""]
    write_summary(output_directory)
    reload_page(page)
    assert (list_verdicts(page)[2], get_text(page, "#unsaved")) == ("accept", "1 not saved")


@pytest.mark.parametrize("is_run_before_edit", [False, True])
def test_entry_emptied_in_spreadsheet_stays_empty(
    page, output_directory, save_review, is_run_before_edit
):
    open_report(page, output_directory)
    press_keys(page, "a")
    page.fill("#note", "blurred")
    press_keys(page, "Escape", "x")
    save_review(output_directory)
    if is_run_before_edit:
        write_summary(output_directory)
        reload_page(page)
    edit_review(output_directory, "reject,blurred", ",")
    write_summary(output_directory)
    reload_page(page)
    save_review(output_directory)
    assert (read_saved_verdicts(output_directory), get_texts(page, ".note")) == (
        ["accept", "", ""],
        [""] * 4,
    )
    reload_page(page)
    page.click("#conflicts button:text('Revert all')")
    assert (list_verdicts(page)[1], get_texts(page, ".note")[2]) == ("reject", "blurred")


def test_deleted_or_unreadable_file_does_not_count_as_agreeing(page, output_directory, save_review):
    open_report(page, output_directory)
    (output_directory / "review.csv").write_text("no headings")
    write_summary(output_directory)
    reload_page(page)
    assert get_text(page, "#sync-status").startswith("May differ")
    press_keys(page, "a")
    save_review(output_directory)
    write_summary(output_directory)
    reload_page(page)
    assert get_text(page, "#sync-status").startswith("Same as")
    (output_directory / "review.csv").unlink()
    write_summary(output_directory)
    reload_page(page)
    assert (list_verdicts(page)[0], get_text(page, "#unsaved")) == ("accept", "1 not saved")


def test_loaded_file_is_merged_with_unsaved_entries(page, output_directory, save_review):
    open_report(page, output_directory)
    press_keys(page, "a")
    load_review(page, b"case,verdict,rater\nplain,reject,second\n")
    assert list_verdicts(page) == ["accept", "", "reject"]
    reload_page(page)
    assert (list_verdicts(page), get_text(page, "#unsaved")) == (
        ["accept", "", "reject"],
        "1 not saved",
    )


def test_page_reads_tables_as_a_run_does(page, tmp_path):
    records = [{"case": c, "status": "ok", "messages": [], "mask": m} for c, m in MASKS.items()]
    write_report(tmp_path, records)
    open_report(page, tmp_path)
    read_entries = """async (bytes) => {
      try {
        const table = await ReviewTable.fromFile(new File([Uint8Array.from(bytes)], ""));
        const entries = [...table.readEntries()].filter(([, entry]) => !isEmptyEntry(entry));
        return [Object.fromEntries(entries.map(([c, e]) => [c.name, e])), !table.invalidRows.size];
      } catch (error) {
        if (error.constructor !== Error) throw error;
        return [{}, false];
      }
    }"""
    valid_tables = [(text, "utf-8", "", ENTRIES) for text in SPREADSHEET_VARIANTS]
    for text, encoding, problem, entries in (*valid_tables, *INVALID_TABLES):
        expected = [{case: asdict(entry) for case, entry in entries.items()}, not problem]
        assert page.evaluate(read_entries, list(text.encode(encoding))) == expected, text


def test_saving_in_place_merges_and_preserves_other_content(page, output_directory):
    open_report(page, output_directory)
    (output_directory / "review.csv").write_text(
        "Study 7\ncase;rater;verdict\nplain;JD;reject\nold;JD;accept\n"
    )
    press_keys(page, "a")
    save_in_place(page, output_directory)
    wait_until_saved(page)
    assert list_verdicts(page) == ["accept", "", "reject"]
    assert "row 4" in get_text(page, "#invalid-rows")
    edit_review(output_directory, "JD;reject", "JD;")
    press_keys(page, "x")
    wait_until_saved(page)
    lines = (output_directory / "review.csv").read_text("utf-8-sig").splitlines()
    assert lines[:2] == ["Study 7", "case;rater;verdict;note;mask"]
    assert (lines[2].split(";")[:3], lines[3]) == (["plain", "JD", ""], "old;JD;accept")
    reload_page(page)  # the page's own copy of the file is stale
    assert (list_verdicts(page), get_text(page, "#unsaved")) == (["accept", "reject", ""], "")
    write_summary(output_directory)
    rows = read_table(output_directory / "results.csv")
    assert [rows[name]["verdict"] for name in (MARKUP, f"'{FORMULA}")] == ["accept", "reject"]


def test_failed_save_in_place_changes_nothing_and_stays_unsaved(page, output_directory):
    open_report(page, output_directory)
    press_keys(page, "a")
    save_in_place(page, shutil.copytree(output_directory, output_directory.with_name("backup")))
    page.wait_for_selector("#saved:has-text('Nothing was saved')")
    (output_directory / "review.csv").write_bytes(
        content := "case,verdict,note\nplain,,é".encode("cp1252")
    )
    save_in_place(page, output_directory)
    page.wait_for_selector("#save-failed:has-text('UTF-8')")
    assert (output_directory / "review.csv").read_bytes() == content
    (output_directory / "review.csv").unlink()
    page.evaluate("window.isFileLocked = true")
    page.click("#save")
    page.wait_for_selector("#save-failed:has-text('open in another program')")
    assert (get_text(page, "#unsaved"), list(output_directory.parent.glob("*/review.csv"))) == (
        "1 not saved",
        [],
    )
    page.evaluate("window.isFileLocked = false")
    page.click("#save-failed button:text('Try again')")
    wait_until_saved(page)
    assert read_saved_verdicts(output_directory) == ["accept", "", ""]


def test_directory_name_is_matched_in_windows_paths(page, shared_output):
    open_report(page, shared_output)
    for name, url, expected in (
        ("José #1", "file:///C:/Users/me/JOS%C3%89%20%231/report.html", True),
        ("out", "file://server/share/study%20100%25/out/report.html", True),
        ("\\", "file:///D:/report.html", True),
        ("out - Copy", "file:///C:/study/out/report.html", False),
    ):
        is_match = "([name, url]) => matchesDirectoryName(name, new URL(url).pathname)"
        assert page.evaluate(is_match, [name, url]) is expected, url


def test_browser_storage_of_release_0_5_opens(page, output_directory):
    """These are the keys and values that release 0.5.0 stored."""
    open_report(page, output_directory)
    page.evaluate("""() => {
      const mask = CASES.get("plain").mask, prefix = `atriumseg ${new URL(".", location).href} `;
      const saved = JSON.stringify(["reject", "", mask]), known = ['["","",""]', saved];
      const replaced = [{ verdict: "", note: "earlier", mask: "" }];
      const entry = { verdict: "accept", note: "typed", mask };
      localStorage.clear();
      localStorage[`${prefix}case plain`] = JSON.stringify({ entry, known, saved, replaced });
      localStorage[`${prefix}settings`] = JSON.stringify({ name: "plain", colouring: "parts" });
    }""")
    open_report(page, output_directory, clear_storage=False)
    assert (list_verdicts(page)[2], page.input_value("#note")) == ("accept", "typed")
    assert get_text(page, "#unsaved") == "1 not saved"
    assert "earlier" in get_text(page, "#entry-notices")
