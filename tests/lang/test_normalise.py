import pytest
from hypothesis import given
from hypothesis import strategies as st

from snowfall_like.lang.normalise import normalise_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("“Well—it’s a well-known (fact),” he said…", "WELL IT'S A WELL KNOWN FACT HE SAID"),
        ("He said 'go home' and ‘no’.", "HE SAID GO HOME AND NO"),
        ("'TIS SO", "'TIS SO"),
        ("THE DOGS' BONES", "THE DOGS' BONES"),
        ("<unk> a [noise] #hash =1+1 <script>", "<unk> A [noise] #HASH =1+1 <script>"),
        ("Pay $1,200.50, 3% at 12:30.", "PAY $1,200.50 3% AT 12:30"),
        ("cafe\u0301\u00a0Straße\u3000ﬁn Ａ co\u00adop", "CAFÉ STRAßE FIN A COOP"),
        ("¿Qué? Привет, мир! οδός", "QUÉ ПРИВЕТ МИР ΟΔΌΣ"),
        ("你好，世界。", "你好 世界"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("می\u200cخواهم؟ \u200fשלום", "می\u200cخواهم שלום"),
        ("น้ำ გამარჯობა", "น้ำ გამარჯობა"),
        ("... ' !", ""),
        ("yes [laughter], right", "YES [laughter] RIGHT"),
        ("so [background noise] [ door  slams ].", "SO [background_noise] [door_slams]"),
        ("(<unk>), <no speech>[a][b] 好[笑]吗", "<unk> <no_speech> [a] [b] 好 [笑] 吗"),
        ("a < b or c > d [he said it to us twice]", "A < B OR C > D HE SAID IT TO US TWICE"),
        ("1 00:00:00,400 --> 00:00:03,200 {\\an8}Go 2 00:00:04,000 --> 00:00:05,000 on", "GO ON"),
        ("İki kır, iki kir.", "İKİ KIR İKİ KİR"),
        ("5 \u00b5m", "5 \u00b5M"),
        ("0 46797 She had your dark suit.", "SHE HAD YOUR DARK SUIT"),
        ("0 800 free, 0 1234 5678", "0 800 FREE 0 1234 5678"),
        ("<i>It&#39;s</i>&nbsp;<font color=red>so</font><br/>R&amp;D", "IT'S SO R&D"),
        ("\x1b[32mgreen\x1b[0m <b> AT&T;", "GREEN <b> AT&T"),
    ],
)
def test_rules(text, expected):
    assert normalise_text(text) == expected == normalise_text(expected)


@given(st.text())
def test_any_text_becomes_single_spaced_words(text):
    result = normalise_text(text)
    assert result == " ".join(result.split())
