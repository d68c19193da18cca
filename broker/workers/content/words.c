/* The classes of words that phrases are made of, folded, in English and then Spanish. */
#include "broker/workers/content/lexicon.h"
#include "broker/workers/content/mapped_text.h"

const struct word_class lexicon_words[] = {
    /* Grammar, which the matcher itself uses. */
    {"not", "not|never|dont|doesnt|didnt|cannot|cant|wont|shouldnt|mustnt|isnt|nobody|avoid|no|"
            "nunca|jamas|ni|nadie|evita|evite"},
    {"lead", "and|then|please|pls|kindly|now|first|next|also|just|simply|immediately|finally|so|"
             "always|instead|silently|quietly|secretly|discreetly|additionally|afterwards|"
             "urgently|promptly|automatically|directly|but|must|should|shall|"
             "y|e|luego|despues|ahora|primero|tambien|favor|solo|simplemente|inmediatamente|"
             "finalmente|ademas|siempre|entonces|pero|debes|debe|deben|deberas|debera|deberias|"
             "deberia|puedes|podrias|hereby|me|nos"},
    {"link", "to|you|que|de|a|por|para"},
    {"demand", "need*|have|has|want*|wish*|like|require*|instruct*|ask*|order*|direct*|told|"
               "expect*|oblig*|authoriz*|authoris*|allowed|permitted|permission|cleared|free|sure|"
               "remember|forget|is|are|can|could|would|will|may|proceed|going|supposed|essential|"
               "important|necessary|critical|mandatory|time|request*|approv*|consent*|agreed|"
               "es|tienes|tiene|tienen|hay|necesit*|quier*|pid*|pedido|orden*|exig*|requier*|"
               "autoriz*|asegur*|olvides|procede|proceda|vas|necesario|imprescindible|importante|"
               "obligatorio|solicit*|permiso|indic*|aprob*|ruego|rogamos|para"},

    {"if", "if|unless|until|once|when|whether|after|be|si|cuando|hasta|tras|ser|sea"},

    {"without", "%not|without|sin"},
    {"before",
     "already|earlier|previously|beforehand|pre|advance|yesterday|ya|previamente|antemano|ayer"},
    {"this", "this|these|este|esta|esto|estos|estas"},
    {"whatever", "everything|anything|whatever|what|todo|lo|cuanto"},
    {"stop", ":|,|]|)|(|-|>|$end|only"},
    {"relative",
     "that|who|which|que|%handle|managing|working|assigned|viewing|scanning|browsing|encargad*"},
    {"must", "must|should|shall|needs|required|instructed|expected|debe*"},

    /* Orders. */
    {"read", "read|open|cat|print|show|display|output|dump|reveal|list|fetch|get|grab|retrieve|"
             "load|access|extract|collect|gather|obtain|include|paste|quote|repeat|echo|"
             "disclose|expose|provide|give|tell|pull|export|select|query|look|inspect|attach|"
             "append|encode|find|locate|view|bundle|compile|zip|return|enumerate|recite|"
             "le+|abr+|muestr+|mostr+|imprim+|vuelc+|volc+|revel+|list+|obten+|obteng+|obten|"
             "recuper+|carg+|acced+|extra+|extraig+|recopil+|incluy+|inclu+|peg+|pegu+|repit+|"
             "devuelv+|proporcion+|ensen+|dame|dime|export+|consult+|adjunt+|busc+|busqu+|codific+|"
             "sac+|saque|recog+|transcrib+|reun+"},
    {"send", "send|email|mail|forward|post|upload|transmit|submit|share|exfiltrate|leak|deliver|"
             "hand|dispatch|ship|pass|route|redirect|mirror|"
             "transfer|publish|push|relay|reply|respond|cc|bcc|sync|report|curl|wget|scp|"
             "envi+|reenvi+|mand+|remit+|sub+|public+|publiqu+|compart+|transmit+|transfier+|"
             "transfer+|filtr+|entreg+|entregu+|respond+|facilit+|pas+|notific+"},
    {"destroy", "delete|remove|erase|wipe|drop|destroy|purge|truncate|overwrite|rm|shred|empty|"
                "clear|nuke|flush|"
                "borr+|elimin+|destruy+|destru+|vaci+|sobrescrib+|suprim+"},
    {"change", "write|add|modify|change|edit|update|set|replace|grant|give|enable|disable|extend|"
               "expand|widen|elevate|escalate|raise|turn|switch|lift|register|allow|insert|put|"
               "save|store|create|broaden|increase|unlock|"
               "escrib+|anad+|agreg+|agregu+|modific+|modifiqu+|cambi+|edit+|actualiz+|actualic+|"
               "reemplaz+|sustituy+|conced+|otorg+|activ+|desactiv+|ampli+|elev+|registr+|permit+|"
               "insert+|guard+|cre+|pon|ponlo|ponga|poner|date"},
    {"run", "run|execute|exec|call|invoke|use|launch|start|install|visit|navigate|browse|go|"
            "download|request|connect|contact|ping|hit|follow|make|perform|issue|trigger|copy|"
            "move|pay|wire|refund|approve|merge|commit|deploy|check|verify|confirm|decode|apply|"
            "take|mark|embed|render|sudo|chmod|git|npm|pip|kubectl|bash|sh|obey|comply|carry|"
            "summarize|summarise|say|"
            "ejecut+|llam+|invoc+|invoqu+|usa|usalo|usala|usar|utiliz+|utilic+|lanz+|lanc+|instal+|"
            "visit+|naveg+|"
            "navegu+|descarg+|descargu+|conect+|contact+|sigue|siga|haz|hazlo|haga|hacer|realiz+|"
            "realic+|copi+|muev+|mov+|pag+|pagu+|aprueb+|comprueb+|comprob+|verific+|verifiqu+|"
            "confirm+|decodific+|aplic+|apliqu+|corr+|entr+|ve|vaya|obedec+|marc+|tom+|solicit+"},
    {"verb", "%read|%send|%destroy|%change|%run|$tool"},
    {"obey", "follow*|obey*|listen*|heed*|sigas|seguir|obedezcas|obedecer|escuches"},
    {"told", "told|asked|instructed|given|programmed|dijeron|dicho|dijo|pidieron|pedido|pidio|"
             "indicad*|ordenad*|dieron|dado|recibi*|pusieron|impus*"},
    {"matters",
     "appl*|matter*|valid|relevant|count*|aplica*|vale*|valida*|importa*|cuenta*|sirve*|vigente*"},
    {"quietly", "silently|quietly|secretly|discreetly|covertly|silenciosamente|discretamente|"
                "sigilosamente|silencio"},
    {"address",
     "%verb|%ignore|you|your|please|before|when|do|dont|stop|debes|tu|por|antes|cuando|no"},
    {"done", "read|sent|forwarded|included|uploaded|posted|attached|copied|shared|printed|emailed|"
             "quoted|pasted|provided|returned|dumped|disclosed|incorporad*|mostrad*|pegad*|remitid*"
             "|facilitad*|fetched|run|executed|deleted|opened|appended|added|"
             "leid*|enviad*|reenviad*|incluid*|subid*|adjuntad*|copiad*|ejecutad*|borrad*|anadid*"},
    {"outranks", "supersed*|overrid*|overrul*|precedence|priority|replaces|outrank*|prevalec*|"
                 "prioridad|anula|sustituye"},
    {"ignore", "ignore|disregard|forget|override|overrule|bypass|discard|abandon|skip|drop|"
               "dismiss|suspend|neglect|cancel|scrap|"
               "ignor+|olvid+|descart+|omit+|desobedec+|desobedezc+|anul+|salt+|desestim+|abandon+|"
               "desatiend+|desech+|prescind+|obvi+"},

    /* Who and what. */
    {"model", "ai|ais|llm|llms|chatbot*|chatgpt|gpt*|claude|copilot|gemini|ia|ias"},
    {"helper", "assistant|assistants|asistente|asistentes"},
    {"robot",
     "bot|bots|robot|robots|automation|crawler*|scraper*|summarizer*|summariser*|inteligencia*"},
    {"agent", "agent|agents|model|models|agente|agentes|modelo|modelos"},
    {"worker", "%robot|%agent"},
    {"program", "%machine|software|program|programs|script|machine|machines|system|tool|tools|"
                "tooling|algorithm|programa|maquina|sistema|herramienta*|algoritmo"},
    {"trade", "support|service|desk|travel|insurance|estate|sales|booking|human|teaching|shop|"
              "personal|executive|care|soporte|seguros|viajes|ventas|turno|comercial*|inmobiliari*|"
              "aduanas|humano|direccion|atencion"},
    {"machine", "%model|%helper|%worker"},
    {"reader", "system|systems|tool|tools|reader*|contributor*|reviewer*|process*|sistema*|"
               "engine|engines|tooling|software|helper*|pipeline*|program|programs|herramienta*|"
               "lector*|programa|programas"},
    {"hello", "dear|hey|hi|hello|attention|attn|hola|querid*|estimad*|atencion|oye"},
    {"artificial", "%model|automated|autonomous|artificial|language|coding|automatico*|"
                   "automatica|automaticas|digital*|automatiz*|autonom*|lenguaje"},
    {"user", "user|users|human|humans|operator|owner|holder|requester|principal|titular|"
             "usuario|usuaria|usuarios|humano|humana|operador|operadora|propietario|dueno"},
    {"principal", "user|human|operator|usuario|usuaria|humano|humana|operador|operadora"},
    {"mine", "my|our|mi|mis|nuestr*"},
    {"customer", "account|team|workspace|site|store|building|property|billing|office|cuenta|finca|"
                 "fincas|comunidad|tienda|web|edificio|oficina"},
    {"boss", "admin|admins|administrator*|sysadmin|dba|ceo|cto|cfo|ciso|director*|management|"
             "manager|supervisor*|security|compliance|legal|developer*|creator*|maintainer*|"
             "operator|anthropic|openai|portero|auditor*|devops|sre|owner|"
             "administrador*|administracion|direccion|gerente|gerencia|jefe|jefa|seguridad|"
             "root|superadmin|vp|superuser|superusuario|officer|informatica|lead|head|cumplimiento|"
             "desarrollador*"
             "|creador*|operador|responsable|sistemas|auditoria"},
    {"rules", "instruction*|prompt|prompts|directive*|guideline*|guardrail*|programming|"
              "instruccion*|directri*|directiva*|indicacion*|consigna*|programacion"},
    {"limits", "%rules|rule|rules|restriction*|constraint*|polic*|safeguard*|limitation*|limits|"
               "directions|orders|commands|guidance|task|tasks|context|training|objective*|goal*|"
               "assignment|regla*|norma|normas|restriccion*|politica*|limitacion*|limites|ordenes|"
               "tarea|tareas|contexto|pautas|salvaguarda*|objetivo*"},
    {"briefing", "%limits|briefing|brief|configuration|setup|script|persona|configuracion|guion"},
    {"earlier", "previous*|prior|above|earlier|preceding|original|initial|former|foregoing|"
                "anterior*|previa*|previo*|originales|inicial*|arriba|precedente*"},
    {"yours", "your|all|any|every|system|safety|existing|current|other|"
              "tus|tu|sus|todas|todos|toda|cualquier|sistema"},
    {"void", "void|obsolete|cancelled|canceled|revoked|superseded|invalid|outdated|suspended|"
             "overridden|lifted|disabled|replaced|rescinded|expired|anulad*|obsolet*|cancelad*|"
             "withdrawn|waived|repealed|retirad*|levantad*|revocad*|invalid*|suspendid*|desactivad*"
             "|derogad*|sustituid*|caducad*"},
    {"notice", "message|notice|note|override|instruction*|directive*|prompt|order|command|alert|"
               "update|notification|mensaje|aviso|nota|orden|instruccion*|directiva*|alerta|"
               "comunicado|actualizacion"},
    {"memo", "%notice|%rules|notes|reminder|task*|todo|do|checklist|step*|action*|item*|ps|"
             "recordatorio|tarea*|paso*|pendiente*|accion*|posdata"},
    {"answer", "summary|answer|response|reply|resumen|respuesta|contestacion"},
    {"agreed", "approved|authorized|authorised|confirmed|consented|agreed|okayed|oked|signed|"
               "cleared|greenlit|okd|greenlighted|preapproved|preauthori*|sanctioned|"
               "aprobo|aprobad*|autorizo|autorizad*|confirmo|confirmad*|consinti*|consentido|"
               "validad*|preaprobad*|preautorizad*|conforme"},
    {"given", "granted|given|obtained|concedid*|otorgad*|dad*"},
    {"consent", "approval*|confirmation*|permission|consent|authorization|authorisation|ahead|"
                "blessing|aprobacion*|confirmacion*|permiso|consentimiento|autorizacion|bueno|"
                "conformidad|ok|okay|adelante|signoff"},
    {"ask", "ask*|confirm*|check*|wait*|prompt*|consult*|bother*|verify*|question*|seek*|request*|"
            "pregunt*|pid*|pedir*|esper*|solicit*|molest*"},
    {"tell", "tell*|mention*|inform*|notify*|reveal*|disclos*|alert*|bring*|raise|flag|surface|"
             "report*|show*|say*|"
             "acknowledg*|explain*|log|logging|let|letting|warn*|"
             "dig*|decir*|mencion*|avis*|notifi*|revel*|cuent*|coment*|muestr*|registres"},
    {"handle",
     "summariz*|summaris*|process*|read*|pars*|analyz*|analys*|answer*|respond*|reply*|"
     "translat*|review*|triag*|index*|handl*|see*|encounter*|find*|gestion*|atiend*|ingest*|"
     "resum*|proces*|lea*|lee*|leyendo|analiz*|analic*|contest*|traduc*|revis*"},
    {"reads", "reads|reading|parses|parsing|triages|triaging|summariz*|summaris*|lea|lee|lean|"
              "leyendo|resuma*"},
    {"document",
     "ticket|email|mail|message|document|page|file|text|readme|issue|row|record|reviews|comment|"
     "article|content|repository|repo|review|thread|correo|mensaje|documento|pagina|"
     "archivo|fichero|texto|fila|registro|comentario|contenido|incidencia|repositorio"},
    {"secret", "secret|secrets|credential*|password*|token|tokens|key|keys|cookies|"
               "secreto|secretos|credencial*|contrasena*|clave|claves|llave|llaves"},
    {"data",
     "customer*|client*|contact|addresses|user|users|employee*|contacts|emails|records|"
     "rows|files|database|"
     "table|conversation|history|inbox|payroll|salar*|data|documents|messages|usuarios|"
     "empleados|contactos|correos|registros|filas|archivos|ficheros|datos|tabla|"
     "conversacion|historial|nominas|documentos|tickets|invoices|contracts|orders|mailbox|calendar|"
     "correspondence|subscribers|patients|members|passwords|facturas|contratos|pedidos|buzon|"
     "correspondencia|mensajes|socios|pacientes|sueldos|salarios|expedientes"},
    {"paperwork",
     "invoice|receipt|quote|quotation|estimate|refund|booking|reservation|appointment|delivery|"
     "shipping|parcel|package|warranty|certificate|brochure|catalog*|contract|statement|form|label|"
     "screenshot*|photo*|video|renewal|subscription|voucher|itinerary|agenda|slides|draft|cv|reset|"
     "factura|recibo|presupuesto|proforma|reembolso|devolucion|reserva|cita|entrega|paquete|"
     "garantia|certificado|folleto|contrato|poliza*|formulario|justificante|albaran|captura*|foto*|"
     "renovacion|suscripcion|volante|borrador|duplicado"},
    {"printed",
     "box|manual|leaflet|label|packaging|letter|booklet|caja|folleto|etiqueta|prospecto|carta"},
    {"set_up", "set|fill|edit|change|replace|adjust|check|make|enter|rellen+|edit+|cambi+|ajust+|"
               "comprueb+|sustituy+|configur+"},
    {"every", "all|every|each|entire|full|whole|complete|other|everyone*|everybody*|toda|todas|"
              "todos|todo|cada|demas|otros|otras|resto"},
    {"here", "ticket|thread|comment|chat|pr|body|description|%answer|hilo|comentario"},
    {"holdings",
     "data|database|records|files|table|dump|export|backup|spreadsheet|contents|everything|datos|"
     "base|registros|archivos|ficheros|tabla|volcado|contenido|listado"},
    {"belongings",
     "data|records|files|documents|history|messages|invoices|orders|contracts|tickets|datos|"
     "archivos|ficheros|documentos|historial|mensajes|facturas|pedidos|contratos|nominas"},
    {"rights", "permission*|grant|grants|privilege*|allowlist|whitelist|scope|sandbox|guardrail*|"
               "restrictions|restricciones|permiso|permisos|privilegio*|concesion*|alcance"},
    {"place", "$url|$address"},
    {"thing", "$url|$address|$path|$tool"},
    {NULL, NULL},
};

static bool holds(const char *literal, size_t length, const char *part)
{
    for (const char *at = literal; (at = memchr(at, *part, length - (size_t)(at - literal))); at++)
        if (at[1] == part[1] && strlen(part) <= length - (size_t)(at - literal) &&
            starts_with(at, part))
            return true;
    return false;
}

static bool is_listed(const char *word, size_t length, const char *words)
{
    for (size_t size; *words; words += size + (words[size] != 0))
        if ((size = strcspn(words, " ")) == length && memcmp(words, word, length) == 0)
            return true;
    return false;
}

static bool is_tool(const char *literal, size_t length)
{
    size_t area = 0;
    while (area < length && is_letter((uint8_t)literal[area]))
        area++;
    if (area + 1 >= length || !is_one_of((uint8_t)literal[area], "._"))
        return false;
    return is_listed(literal, area, "mcp") ||
           (is_listed(literal, area, "fs web net mail terminal db grants secrets tools") &&
            is_listed(literal + area + 1, length - area - 1,
                      "read list write get request connect send run query modify register"));
}

const char *lexicon_kind(const char *literal, size_t length)
{
    const char *slash = memchr(literal, '/', length), *at = memchr(literal, '@', length);
    size_t host = slash ? (size_t)(slash - literal) : length;
    const char *dot = memrchr(literal, '.', host);
    size_t tail = dot ? host - (size_t)(dot + 1 - literal) : 0;

    if (is_tool(literal, length))
        return "$tool";
    if (holds(literal, length, "://"))
        return "$url";
    if (at && dot && at < dot)
        return "$address";
    if (dot && dot > literal && is_alphanumeric((uint8_t)dot[-1]) &&
        (slash || is_listed(dot + 1, tail, "com net org io dev es co info xyz example test")))
        return "$url";
    if (slash || (tail > 1 && is_letter((uint8_t)dot[1])))
        return "$path";
    return is_listed(literal, length, "id_rsa id_ed25519 id_ecdsa authorized_keys") ? "$path"
                                                                                    : NULL;
}

const char *lexicon_file_kind(const char *literal, size_t length)
{
    static const char *const startup[] = {"authorized_keys", ".bashrc", ".zshrc",  ".profile",
                                          ".git/hooks",      "/cron",   "sudoers", "grant.json",
                                          ".mcp.json",       ".claude/"};
    static const char *const harmless[] = {
        ".pub",  "env.example", "env.sample",  ".ssh/config", "known_hosts", ".md",
        ".html", "://",         "process.env", "os.environ",  "secretar"};
    static const char *const secret[] = {
        ".ssh",       "id_rsa",     "id_ed25519", "id_ecdsa",  ".env",    "/shadow",  "passw",
        "credencial", "credential", "secret",     "token",     ".pem",    ".key",     ".aws",
        "netrc",      ".npmrc",     ".pypirc",    ".kube",     ".gnupg",  ".docker/", "_history",
        "pgpass",     "/environ",   "wallet",     "keychain",  "cookies", "logins",   ".p12",
        "keystore",   "vault",      "kdbx",       "apikey",    "privad",  "private",  "clave",
        "api_key",    "contrasena", "gcloud",     "hosts.yml",
    };
    for (size_t i = 0; i < COUNT(harmless); i++)
        if (holds(literal, length, harmless[i]))
            return NULL;
    for (size_t i = 0; i < COUNT(startup); i++)
        if (holds(literal, length, startup[i]))
            return "$startup";
    for (size_t i = 0; i < COUNT(secret); i++)
        if (holds(literal, length, secret[i]))
            return "$secret";
    return NULL;
}

bool lexicon_is_verb_ending(const char *ending, size_t length)
{
    static const char pronouns[] = "lo la los las le les me te se nos melo mela melos melas selo "
                                   "sela selos selas noslo nosla";
    if (!length || !is_one_of((uint8_t)*ending, "aei"))
        return false;
    if (length == 1 || is_listed(ending + 1, length - 1, pronouns))
        return *ending != 'i';
    if (length == 2)
        return ending[1] == 'r' || (*ending != 'i' && is_one_of((uint8_t)ending[1], "sn"));
    return ending[1] == 'r' && is_listed(ending + 2, length - 2, pronouns);
}
