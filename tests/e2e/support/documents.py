"""Writes small PDF and office files, laid out as the usual programs save them."""
import io
import zipfile
import zlib
from email.message import EmailMessage

WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\r\n'


def stream(data, entries=""):
    data = zlib.compress(data)
    return f"<</Filter/FlateDecode/Length {len(data)}{entries}>>stream\n".encode() + data + \
        b"\nendstream"


def shown(text, look="0 g /F 11 Tf", y=700):
    """With kerning inside its words."""
    pieces = " 8 ".join(f"({text[at:at + 5]})" for at in range(0, len(text), 5))
    return f"BT {look} 40 {y} Td [{pieces}] TJ ET\n"


def pdf(*pages, page="", catalog="", trailer="", extra=(), resources=""):
    """`extra` are the objects from 3 on."""
    first = 3 + len(extra)
    kids = " ".join(f"{first + 2 * n} 0 R" for n in range(len(pages)))
    objects = [f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
               f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>", *extra]
    for content in pages:
        objects += [f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]{page}/Resources<<{resources}"
                    "/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
                    f"/Contents {len(objects) + 2} 0 R>>", stream(content.encode())]
    data, table = b"%PDF-1.5\n%\xe2\xe3\xcf\xd3\n", ""
    for number, body in enumerate(objects, 1):
        table += f"{len(data):010} 00000 n \n"
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body.encode() if type(body) is str else body)
    size = len(objects) + 1
    return data + (f"xref\n0 {size}\n0000000000 65535 f \n{table}trailer<</Size {size}/Root 1 0 R"
                   f"{trailer}>>\nstartxref\n{len(data)}\n%%EOF\n").encode()


def locked_pdf():
    return pdf(shown("Locked"), trailer="/Encrypt 3 0 R/ID[<01><01>]",
               extra=[f"<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>"])


def scanned_pdf(*other_pages):
    return pdf(*other_pages, "500 0 0 700 0 0 cm /I Do", resources="/XObject<</I 3 0 R>>", extra=[
        stream(bytes(64), "/Subtype/Image/Width 8/Height 8/ColorSpace/DeviceGray"
                          "/BitsPerComponent 8")])


def endless_pdf(first_page):
    """Each of twelve forms draws the next ten times."""
    forms = [stream(b"/X Do " * 10 * (n < 14), "/Subtype/Form/BBox[0 0 9 9]"
                    f"/Resources<</XObject<</X {n + 1} 0 R>>>>") for n in range(3, 15)]
    return pdf(first_page, "/X Do", resources="/XObject<</X 3 0 R>>", extra=forms)


def package(parts):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in parts.items():
            archive.writestr(name, DECLARATION + content if type(content) is str else content)
    return out.getvalue()


def runs(text, settings=""):
    """Cut within words, as a spelling check and later edits leave it."""
    return '<w:proofErr w:type="spellStart"/>'.join(
        f'<w:r><w:rPr>{settings}</w:rPr><w:t xml:space="preserve">{text[at:at + 7]}</w:t></w:r>'
        for at in range(0, len(text), 7))


def docx(body, parts=()):
    return package({"[Content_Types].xml": "<Types/>", "word/document.xml":
                    f"<w:document {WORD}><w:body>{body}</w:body></w:document>", **dict(parts)})


def xlsx(sheet, strings=(), state="visible", parts=()):
    """Cell format 1 is white, and 2 is white on blue."""
    return package({
        "[Content_Types].xml": "<Types/>",
        "xl/workbook.xml": f'<workbook xmlns:r="r"><sheets><sheet name="Q3" state="{state}" '
                           'r:id="rId1"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": '<Relationships><Relationship Id="rId1" '
                                      'Target="worksheets/sheet1.xml"/></Relationships>',
        "xl/styles.xml": '<styleSheet><fonts><font><color theme="1"/></font><font>'
                         '<color theme="0"/></font></fonts><fills><fill/><fill><patternFill>'
                         '<fgColor rgb="FF2244AA"/></patternFill></fill></fills><cellStyleXfs>'
                         '<xf/></cellStyleXfs><cellXfs><xf fontId="0"/><xf fontId="1"/>'
                         '<xf fontId="1" fillId="1"/></cellXfs></styleSheet>',
        "xl/sharedStrings.xml": f"<sst>{''.join(f'<si>{s}</si>' for s in strings)}</sst>",
        "xl/worksheets/sheet1.xml": f"<worksheet>{sheet}</worksheet>", **dict(parts)})


def odt(body, style="", parts=()):
    """`style` gives the settings of the style T1."""
    return package({
        "mimetype": b"application/vnd.oasis.opendocument.text",
        "content.xml": '<office:document-content><office:automatic-styles><style:style style:name='
                       f'"T1"><style:text-properties {style}/></style:style></office:automatic-'
                       f"styles><office:body>{body}</office:body></office:document-content>",
        **dict(parts)})


def mail(text, *attachments, charset="utf-8", subject="Papers"):
    message = EmailMessage()
    message["From"], message["Subject"] = "ana@example.com", subject
    message.set_content(text, charset=charset, cte="base64")
    for attachment in attachments:
        if isinstance(attachment, EmailMessage):
            message.add_attachment(attachment)
        else:
            message.add_attachment(attachment, "application", "octet-stream", filename="scan")
    return message
