"""The synthetic corpus's words. `/` separates synonyms, the commoner first; `,` separates a word's forms."""

from typing import NamedTuple


class Entry(NamedTuple):
    german: list[list[str]]  # synonyms, each a list of forms
    english: list[list[str]]


def _entries(table: str) -> list[Entry]:
    def synonyms(side: str) -> list[list[str]]:
        return [[form.strip() for form in word.split(",")] for word in side.split("/")]

    return [Entry(*map(synonyms, line.split("="))) for line in table.strip().splitlines()]


# Nouns. German: gender, singular, plural. English: singular, plural.
PEOPLE = _entries("""
m,Mann,Männer = man,men / guy,guys
f,Frau,Frauen / f,Dame,Damen = woman,women / lady,ladies
n,Kind,Kinder = child,children / kid,kids
n,Mädchen,Mädchen = girl,girls
m,Lehrer,Lehrer / f,Lehrerin,Lehrerinnen = teacher,teachers
m,Arzt,Ärzte / f,Ärztin,Ärztinnen = doctor,doctors / physician,physicians
m,Koch,Köche / f,Köchin,Köchinnen = cook,cooks / chef,chefs
m,Bäcker,Bäcker = baker,bakers
m,Gast,Gäste / m,Besucher,Besucher = guest,guests / visitor,visitors
f,Sängerin,Sängerinnen / m,Sänger,Sänger = singer,singers
m,Arbeiter,Arbeiter = worker,workers
m,Fahrer,Fahrer = driver,drivers
f,Tante,Tanten = aunt,aunts
m,Gärtner,Gärtner = gardener,gardeners
""")
THINGS = _entries("""
m,Ball,Bälle = ball,balls
n,Buch,Bücher = book,books
f,Tasche,Taschen / m,Beutel,Beutel = bag,bags
n,Auto,Autos / m,Wagen,Wagen = car,cars
n,Fahrrad,Fahrräder / n,Rad,Räder = bicycle,bicycles / bike,bikes
m,Stuhl,Stühle = chair,chairs
m,Tisch,Tische = table,tables
f,Lampe,Lampen = lamp,lamps
m,Hut,Hüte = hat,hats
n,Bild,Bilder = picture,pictures / painting,paintings
f,Kiste,Kisten / f,Schachtel,Schachteln = box,boxes
m,Schirm,Schirme = umbrella,umbrellas
f,Flasche,Flaschen = bottle,bottles
n,Hemd,Hemden = shirt,shirts
m,Korb,Körbe = basket,baskets
n,Sofa,Sofas = sofa,sofas / couch,couches
f,Uhr,Uhren = clock,clocks
n,Geschenk,Geschenke = present,presents / gift,gifts
""")
PLACES = _entries("""
m,Garten,Gärten = garden,gardens / yard,yards
n,Haus,Häuser = house,houses
f,Schule,Schulen = school,schools
m,Laden,Läden / n,Geschäft,Geschäfte = shop,shops / store,stores
m,Bahnhof,Bahnhöfe = station,stations
f,Kirche,Kirchen = church,churches
n,Hotel,Hotels = hotel,hotels
f,Fabrik,Fabriken = factory,factories
m,Turm,Türme = tower,towers
n,Zelt,Zelte = tent,tents
""")

# Adjectives, as stems.
TRAITS = _entries("""
jung = young
alt = old / elderly
müd = tired / weary
fröhlich / glücklich = happy / cheerful
klug / schlau = clever / smart
freundlich / nett = friendly / kind
traurig = sad
stark = strong
""")
LOOKS = _entries("""
groß = big / large
klein = small / little
alt = old
neu = new
rot = red
blau = blue
grün = green
gelb = yellow
schön / hübsch = beautiful / pretty
schmutzig / dreckig = dirty
""")

# Verbs. German: singular, infinitive (also the plural), participle, separable particle.
# English: base, singular, past.
VERBS = _entries("""
kauft,kaufen,gekauft, = buy,buys,bought / purchase,purchases,purchased
verkauft,verkaufen,verkauft, = sell,sells,sold
sucht,suchen,gesucht, = look for,looks for,looked for / search for,searches for,searched for
findet,finden,gefunden, = find,finds,found
putzt,putzen,geputzt, / reinigt,reinigen,gereinigt, = clean,cleans,cleaned
repariert,reparieren,repariert, = repair,repairs,repaired / fix,fixes,fixed
versteckt,verstecken,versteckt, = hide,hides,hid
zeichnet,zeichnen,gezeichnet, = draw,draws,drew
verliert,verlieren,verloren, = lose,loses,lost
holt,holen,geholt, = fetch,fetches,fetched / get,gets,got
holt,holen,geholt,ab = pick up,picks up,picked up / collect,collects,collected
sieht,sehen,gesehen, = see,sees,saw
sieht,sehen,gesehen,an / betrachtet,betrachten,betrachtet, = look at,looks at,looked at
wirft,werfen,geworfen,weg = throw away,throws away,threw away
wählt,wählen,gewählt,aus = choose,chooses,chose / select,selects,selected
packt,packen,gepackt,aus = unpack,unpacks,unpacked
""")
# German: singular, plural. English: the same.
MODALS = _entries("""
will,wollen / möchte,möchten = wants to,want to
muss,müssen = must,must / has to,have to
kann,können = can,can
wird,werden = will,will
""")

MANNERS = _entries("""
schnell / rasch = quickly / swiftly
langsam = slowly
leise = quietly
vorsichtig = carefully
heimlich = secretly
endlich = finally
""")
TIMES = _entries("""
heute = today
am Morgen / morgens = in the morning
am Abend / abends = in the evening
am Montag = on Monday
am Sonntag = on Sunday
im Sommer = in the summer
im Winter = in the winter
nach dem Essen = after the meal
""")
PREPOSITIONS = _entries("""
in = in / inside
vor = in front of
hinter = behind
neben = next to / beside
""")
CONJUNCTIONS = _entries("""
weil / da = because / since
obwohl = although / though
während = while
""")
