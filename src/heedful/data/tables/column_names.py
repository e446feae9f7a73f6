"""Column names that settle what a column holds, in the languages that users' files have.

Names only decide what values cannot: five distinct digits may be a salary or an account number.
"""

import re
import unicodedata

from heedful.data.time.time_columns import split_name_words

_PERSON = (
    r"customer|client|patient|employee|user|member|student|person|owner|author|contact|driver"
    r"|doctor|manager|agent|passenger|applicant|respondent|participant|buyer|recipient"
    r"|salesperson|salesman|rep|teacher|nurse|physician|technician|cashier|assignee|approver"
    r"|supervisor|inspector|reviewer|bearbeiter|sachbearbeiter|verkaufer|vendedor|vendeur"
    r"|kunde|kunden|mitarbeiter|cliente|paciente|empleado|paziente|usuario"
)
_CODE = re.compile(
    r"(.* )?(zip|plz|cep|fips|naics|nace|isco|icd|mcc)|.* cd|(?!.* of code$)"
    r".*(code|postleitzahl|postnummer|우편번호|코드|郵便番号|コード|邮编|编码|代码)"
)
_CODE_PREFIX = re.compile(r"(code|codigo|codice|kod|код)( .*)?")
_CATEGORY = re.compile(
    r"(.* )?(occupation|marital|category|type|status|region|district|department|dept|ethnicity"
    r"|race|religion|industry|gender|colou?r|store|branch|country|city|brand|species|site)"
    r"|.*(구분|유형|직업|지역|区分|类型)"
)
_THING = re.compile(
    r"(.* )?(product|item|sku|job|title|role|city|town|country|state|county|brand|model|store"
    r"|species|school|team|course|station|site|diagnosis)( name)?"
)
_ENTITY = (
    r"account|acct|phone|telephone|tel|mobile|fax|ssn|iban|passport|serial|invoice|barcode|ean"
    rf"|gtin|isbn|imei|mrn|konto|telefon|telefono|telefone|cuenta|compte|телефон|инн|{_PERSON}"
    r"|subject|ref|receipt|voucher|badge|beleg|matricule|matricula|folio|siret|cpf|dni|pesel"
)
_IDENTIFIER = re.compile(rf"(.* )?({_ENTITY}|number)|.*(계좌|전화|연락처|電話|口座|电话)")
_NUMBERING = re.compile(
    rf".* (no|nr|nbr|id)|(.* )?({_ENTITY}|order|ticket|policy) ?(num|number|id)|(id|номер) .*"
    r"|.*(nummer|번호|사번|학번|番号|编号|号码|账号)"
)
_PERSONAL = re.compile(
    rf"(.* )?(({_PERSON}|first|last|full|given|family|middle|maiden|nick) ?name|{_PERSON}"
    r"|surname|e ?mail|address|street|login|assigned to)"
    r"|(created|updated|modified|approved|entered|reviewed|handled|sold|signed) by"
    r"|names?|(vor|nach)name|nom|prenom|nombre|apellidos?|nome|cognome|naam|adresse|direccion"
    r"|имя|фамилия|фио|адрес|이름|이메일|.*(성명|주소|氏名|名前|住所|姓名|地址)"
    r"|(고객|환자|직원|사원|회원|학생|담당자?|작성자|顧客|患者|担当者|客户)[명名]?"
)
_QUANTITY = re.compile(
    r"(.* )?(amount|price|cost|fee|salary|wage|income|revenue|sales|balance|total|count|quantity"
    r"|qty|age|year|duration|days|months|hours|minutes|seconds|weight|size|dose|population|per"
    r"|gain|loss|volume|reading|score|rate|profit|budget|spend|rent|tax|mileage|odometer|distance"
    r"|km|kwh|bytes|lines|coverage|pressure|cumulative|betrag|preis|prix|precio|gehalt|umsatz"
    r"|gewinn|einkommen|salaire|salario|montant|importe)( .*)?"
    r"|(number of|num|n) .*|.*(금액|가격|급여|연봉|매출|수량|나이|연도|金額|価格|金额|价格|数量)"
)


def has_code_name(name: str) -> bool:
    """Such as `zip`, `product code` or `code postal`, but not `lines of code`."""
    return _matches(_CODE, name) or (_matches(_CODE_PREFIX, name) and not has_quantity_name(name))


def has_category_name(name: str) -> bool:
    """Return whether `name` suggests categories: `occupation`, but not `sales by region`."""
    return _matches(_CATEGORY, name) and not has_quantity_name(name)


def has_impersonal_name(name: str) -> bool:
    """Return whether `name`, such as `job title`, shows that its values are not people."""
    return _matches(_THING, name) or has_category_name(name) or has_code_name(name)


def has_numbering_name(name: str) -> bool:
    """Return whether `name` suggests numbering, such as `room no` or `customer number`."""
    return _matches(_NUMBERING, name) and not has_code_name(name)


def has_identifier_name(name: str) -> bool:
    """Return whether `name` may denote an identifier.

    This includes ambiguous names such as `phone`, which may also be an amount or a flag.
    """
    is_entity = _matches(_IDENTIFIER, name) and not has_quantity_name(name)
    return is_entity or has_numbering_name(name)


def has_personal_name(name: str) -> bool:
    return _matches(_PERSONAL, name)


def has_quantity_name(name: str) -> bool:
    return _matches(_QUANTITY, name)


def _matches(pattern: re.Pattern[str], name: str) -> bool:
    """Match the lower-case words of `name`, without Latin accents."""
    unaccented = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    return bool(pattern.fullmatch(split_name_words(unicodedata.normalize("NFC", unaccented))))
