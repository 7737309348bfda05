"""Generated support tickets. Training and held-out tickets share key words but no sentence."""

import random
import re
from string import ascii_lowercase

TEAM = {
    "type": "choice",
    "instructions": "Which team should handle this ticket?",
    "criteria": dict.fromkeys(["billing", "login", "outage", "shipping"]),
}
URGENT = {"type": "noul", "instructions": "Is it urgent?"}

# [a|b] stands for either a or b.
TOPICS = {
    "billing": "[invoice|charge|refund|payment|card|bill|price|subscription|receipt|fee|money|billing]",
    "login": "[password|login|username|account|verification code|password reset|sign in|log in]",
    "outage": "[site|server|service|app|website|dashboard|page|outage]",
    "shipping": "[parcel|package|delivery|order|tracking|courier|box|shipping]",
}
FRAMES = [
    "[I|we] [have|had|got] a [problem|question|complaint] [with|about] [my|the|our] TOPIC",
    "[something is|there is something] [wrong|odd|off] with [my|the|our|your] TOPIC",
    "[can|could|will] you [check|look at|fix|help with] [my|the|our] TOPIC",
    "[my|the|our|your] TOPIC [is not right|has a problem|looks wrong|does not work|keeps failing]",
    "TOPIC [problem|trouble|question|issue|is wrong|failed]",
    "[what|why] is [going on|it so hard|nobody helping] with [my|the|this] TOPIC",
]
COMPLAINTS = {
    "billing": [
        "[I was|we were|my card was|I got] [charged|billed] [twice|too much|again|the wrong price]",
        "[I|we] [want|need|never got|asked for] [a refund|a receipt|an invoice|the money back]",
        "[I|we] [paid|have paid] [twice|too much|for a plan I do not use|a fee I did not expect]",
        "[cancel|change|stop] [my|our|the] [subscription|plan|payment]",
    ],
    "login": [
        "[I|we] [cannot|can't|could not|am unable to] [log in|sign in|get access|reset my password]",
        "[I am|we are|my account is|I got] locked[| out]",
        "[I|we] [forgot|lost|need a new|want to change the] [password|username]",
        "the [reset|verification] [email|link|code] [never came|has expired|is not accepted]",
    ],
    "outage": [
        "[the|your] [site|server|service|app|website|dashboard] [is|was|went|seems] [down|offline|slow]",
        "[the|every|your] [page|app|site] [shows an error|is not loading|will not load|is broken|crashes]",
        "[everything|nothing|it] [is down|is loading|is offline|gives error 500|gives a 503 error]",
        "[we|I] [see|get|had] [an error|a crash|an outage|a server error]",
    ],
    "shipping": [
        "[my|the|our] [parcel|package|order|delivery|box] [is late|is lost|never arrived|arrived damaged]",
        "where is [my|the|our] [parcel|package|order|delivery|courier]",
        "[it|my order|the item] [was|has not been|got] [shipped|delivered][| to the wrong address]",
        "the [tracking number|tracking link|courier] [has not moved|says nothing|never came]",
    ],
}
OPENERS = "[Hi,|Hello,|Hi team,|Good morning.|Sorry, but|Hey,|Dear support,|Once again|Well,]"
TAILS = "[since last week|again|this month|for two days|after the update|on my phone|as of Monday|for us]"
CLOSERS = "[Thanks.|Please help.|Thank you!|Any idea why?|Can you help?|Regards, Sam]"
PRESSING = (
    "[[This is|It is|It's|Very|Really] [urgent|critical]|[This is an|It is an|Real] emergency|Urgent"
    "|[Please fix it|Fix this|We need help|I need it|Please reply] [right now|immediately|now]|Please hurry]"
)
RELAXED = "[No rush|There is no rush|Whenever you can|Reply whenever|It can wait|Next week is fine]"
FILLER = (
    "a about after all also an and any anyone are as at be because been before but by came can day did do "
    "does even every for from get goes got had has have here how if in is it just keeps know last like me "
    "month more morning much my need never new no not of on one only or our out over please said says see "
    "seems since so some still take than that the then there they this time to today too two up us very "
    "want was we week were what when where which while why will with won't would wrong yesterday yet you your"
)

HELD_OUT = {
    "billing": [
        "Why does this month's invoice list two seats?",
        "You took the payment but I had already left.",
        "There is a strange charge from you on my statement.",
        "How long does a refund usually take?",
        "Our accountant is asking for last year's receipt.",
        "The price went up and nobody told us.",
        "My bank declined the card, can I use another?",
        "I do not recognise this fee.",
        "Does the subscription renew by itself?",
        "Somehow you charged me for three months at once.",
        "The bill came to more than we agreed.",
        "Please send the money back to my bank.",
    ],
    "login": [
        "It says my password is wrong although I just set it.",
        "After three tries it locked me out.",
        "Nothing happens when I try to sign in.",
        "I no longer remember which username I chose.",
        "My colleague has been unable to log in all week.",
        "Your verification text goes to my old phone.",
        "How do I get back into my account?",
        "The login form sends me round in circles.",
        "I clicked reset and heard nothing.",
        "Somebody changed my password without asking.",
        "They took away my access by mistake.",
        "Two of us share a login and neither gets in.",
    ],
    "outage": [
        "Is the website down for everyone or just me?",
        "None of us can reach the server.",
        "All I see is a blank page.",
        "The dashboard has been spinning for an hour.",
        "Since lunch the app closes as soon as it opens.",
        "Every request ends in an error.",
        "It looks like your whole service fell over.",
        "Are you having an outage in Europe?",
        "Customers tell us the site takes minutes to open.",
        "We have been offline since nine.",
        "After the crash nothing came back up.",
        "Your server stopped answering overnight.",
    ],
    "shipping": [
        "I have waited three weeks for this parcel.",
        "The courier left it with a stranger.",
        "Half of the order was missing when I opened it.",
        "Can the delivery be moved to Friday?",
        "According to tracking it is in another country.",
        "Somebody crushed the box on the way here.",
        "A package for my neighbour came instead of mine.",
        "Has anything been shipped yet?",
        "We moved, so please send the parcel to our new address.",
        "The lamp arrived in pieces.",
        "Nobody rang the bell for the delivery.",
        "When will my package get here?",
    ],
}
HELD_OUT_PRESSING = [
    "We need an answer immediately.",
    "Treat this as urgent!",
    "For us that is an emergency.",
]
HELD_OUT_RELAXED = ["", "", "Honestly no rush on this.", "Get to it whenever suits you."]


def expand(pattern: str, rng: random.Random) -> str:
    while "[" in pattern:
        pattern = re.sub(r"\[([^\[\]]*)\]", lambda found: rng.choice(found[1].split("|")), pattern)
    return pattern


def with_noise(sentence: str, rng: random.Random) -> str:
    """Scatter filler and made-up words, so that only the key words can be relied on."""
    words = sentence.split()
    for _ in range(rng.choice([0, 0, 1, 2, 4, 6])):
        made_up = "".join(rng.choices(ascii_lowercase + "aeiou" * 3 + "nrstl" * 2, k=rng.randint(2, 7)))
        words.insert(
            rng.randint(0, len(words)), made_up if rng.random() < 0.5 else rng.choice(FILLER.split())
        )
    return " ".join(words)


def case(state: str, team: str, urgent: bool) -> dict:
    questions = {"team": TEAM, "urgent": URGENT}
    return {"state": state, "questions": questions, "gold": {"team": team, "urgent": urgent}}


def training_ticket(rng: random.Random) -> dict:
    team, urgent = rng.choice(list(TOPICS)), rng.random() < 0.4
    complaint = rng.choice(rng.choice([FRAMES, COMPLAINTS[team]])).replace("TOPIC", TOPICS[team])
    complaint = with_noise(expand(f"{complaint} [||{TAILS}]", rng), rng)
    if rng.random() < 0.8:
        complaint = complaint[0].upper() + complaint[1:]
    sentences = [complaint + rng.choice([".", ".", "!", "?", ""])]
    if urgent or rng.random() < 0.3:
        remark = with_noise(expand(PRESSING if urgent else RELAXED, rng), rng) + rng.choice(".!")
        sentences.insert(rng.choice([0, 1, 1]), remark)
    state = expand(f"[|||{OPENERS} ]{' '.join(sentences)}[||| {CLOSERS}]", rng)
    return case(state, team, urgent)


def held_out_tickets(rng: random.Random) -> list[dict]:
    """Every held-out complaint, once with a pressing remark and once without."""
    return [
        case(f"{complaint} {rng.choice(remarks)}".strip(), team, urgent)
        for team, complaints in HELD_OUT.items()
        for complaint in complaints
        for urgent, remarks in [(False, HELD_OUT_RELAXED), (True, HELD_OUT_PRESSING)]
    ]
